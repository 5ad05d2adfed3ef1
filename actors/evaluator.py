"""The evaluator role: plays whole games with fixed weights, apart from training."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from actors.exploration import epsilon_greedy, sampled
from actors.policy import Policy, acting_network
from actors.rewards import Rewards
from apexq_core.config import Config
from apexq_core.messages import Arrays, EvaluatorStats
from apexq_core.seeds import Stream, game_seeds, generator
from apexq_core.task import Games, Outcome, Task

MAX_LANES = 32


@dataclass
class _Lane:
    """One emulator and the episodes that it has still to play."""

    game: Games
    episodes: deque[int]
    seen: Outcome
    first: bool = True
    reward: float = 0.0  # the latest, as the learner would get it, if the network is told
    attempts: int = 0  # at this episode, that an error has ended


class Step(NamedTuple):
    episode: int
    q: np.ndarray  # [A] for `before`: action values, or log-probabilities
    action: int
    value: float  # the return that the network expects
    before: Outcome  # these two are of one game
    after: Outcome


class Evaluator:
    """Call `start`, then `step` until it returns the scores.

    Episodes are dealt to the emulators beforehand; counting the first to finish would favour short ones.
    Each emulator steps alone, so that one long game does not keep the finished ones running.
    """

    def __init__(
        self, config: Config, task: Task, stream: Stream = Stream.EVALUATOR, incarnation: int = 0
    ) -> None:
        self._config, self._task = config.eval, task
        self._rng = generator(config.seed, stream, incarnation=incarnation)
        self._network = acting_network(config, task.spec)
        self._sampling, self._capture = config.draws_actions, config.learner.cuda_graph
        self._rewards = Rewards(config.env, task.spec) if self._network.memory_size else None
        self._policies: dict[int, Policy] = {}
        self._games: list[Games] = []
        self._retries, self.stats = config.recovery.retries, EvaluatorStats()
        self.watch: Callable[[Step], None] | None = None  # is shown every step

    def load_games(self, episodes: int) -> list[Games]:
        """The emulators for an evaluation. Each takes a while to load, so they are kept."""
        count = min(episodes, MAX_LANES)
        while len(self._games) < count:
            self._games.append(self._task.make(1, 1, self._config.max_episode_frames))
        return self._games[:count]

    def start(self, weights: Arrays, episodes: int) -> None:
        self._network.load_arrays(weights)
        while self._games and not self._task.reusable:  # or the score would not be that of `apexq eval`
            self._games.pop().close()
        self.stats, games = EvaluatorStats(episodes), self.load_games(episodes)
        self._lanes = [
            _Lane(game, deque(range(index, episodes, len(games))), game.reset(game_seeds(self._rng, 1)))
            for index, game in enumerate(games)
        ]
        read = self._network.appraise if self.watch else None
        self._policy = self._policies.get(len(games)) or Policy(
            self._task.spec, len(games), self._network, read, self._capture
        )
        self._policy.restart()
        if (
            self._network.device.type == "cuda"
        ):  # a freed graph can take a live one's workspace (pytorch#193402)
            self._policies[len(games)] = self._policy
        self._scores = [0.0] * episodes

    def step(self) -> list[float] | None:
        """Advance every unfinished game by one env step."""
        lanes, threads = self._lanes, self._config.threads
        frames = np.concatenate([lane.seen.frame for lane in lanes])
        q, *values = self._policy(frames, np.array([lane.first for lane in lanes]))
        actions = (
            sampled(q, self._rng) if self._sampling else epsilon_greedy(q, self._config.epsilon, self._rng)
        )
        value = values[0] if values else q[np.arange(len(q)), actions]
        for index in range(len(lanes) + threads):  # at most `threads` games are between send and recv
            if index >= threads:
                done = index - threads
                self._collect(lanes[done], q[done], int(actions[done]), float(value[done]))
            if index < len(lanes):
                lanes[index].game.send(actions[index : index + 1])
        if self._rewards is not None:
            self._policy.result(actions, np.array([lane.reward for lane in lanes]))
        self._lanes = [lane for lane in lanes if lane.episodes]
        total, left = len(self._scores), sum(len(lane.episodes) for lane in self._lanes)
        self.stats = EvaluatorStats(total, total - left, self.stats.env_steps + len(lanes))
        if len(self._lanes) < len(lanes):
            self._policy.keep(np.flatnonzero([bool(lane.episodes) for lane in lanes]))
        return None if self._lanes else self._scores

    def _collect(self, lane: _Lane, q: np.ndarray, action: int, value: float) -> None:
        before, lane.seen, lane.first = lane.seen, lane.game.recv(), False
        if self._rewards is not None:
            lane.reward = self._rewards(before, np.array([action]), lane.seen)[0].item()
        if self.watch is not None:
            self.watch(Step(lane.episodes[0], q, action, value, before, lane.seen))
        self._scores[lane.episodes[0]] += float(lane.seen.reward[0])
        if lane.seen.errors and lane.attempts < self._retries:  # after those, it counts as cut off
            self._scores[lane.episodes[0]], lane.first, lane.attempts = 0.0, True, lane.attempts + 1
        elif lane.seen.terminated[0] or lane.seen.truncated[0] or lane.seen.errors:
            lane.attempts = 0
            lane.episodes.popleft()
            if lane.episodes:
                lane.seen, lane.first = lane.game.reset(game_seeds(self._rng, 1)), True
