"""The actor role: plays many games ε-greedily and emits chunks."""

from collections import deque
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from actors.exploration import epsilon_greedy, epsilons
from actors.policy import Policy, acting_network
from actors.recorder import Recorder
from apexq_core.chunk import Chunks, Layout
from apexq_core.config import Config, EnvConfig
from apexq_core.messages import ActorStats, Version, Weights
from apexq_core.seeds import Stream, game_seeds, generator
from apexq_core.task import Games, Outcome, Task


@dataclass
class _Group:
    """Games that share one forward pass."""

    members: slice  # of the actor's games
    games: Games
    policy: Policy
    recorder: Recorder
    seen: Outcome
    score: np.ndarray
    running: bool = False


def as_learned(env: EnvConfig, before: Outcome, seen: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """A step's rewards as the learner gets them, and where returns end."""
    terminated = seen.terminated | (seen.lives < before.lives) if env.life_loss_terminal else seen.terminated
    return np.clip(seen.reward, -1, 1) if env.clip_rewards else seen.reward, terminated


class Actor:
    """Give it weights with `load`, then call `step` again and again."""

    def __init__(self, config: Config, task: Task, index: int, incarnation: int = 0) -> None:
        self._config, self._index = config, index
        self._rng = generator(config.seed, Stream.ACTOR, index, incarnation)
        self.online = acting_network(config, task.spec)
        needs_target = config.actors.target_pass and config.replay.prioritized
        self.target = acting_network(config, task.spec) if needs_target else None
        self.version: Version | None = None
        self._env_steps = self._episodes = 0
        self._scores: deque[float] = deque(maxlen=config.actors.envs)
        self.anneal(0)
        # With a GPU, one group of games is emulated while the other waits for the network.
        groups = min(config.actors.envs, 2 if config.actors.device == "cuda" else 1)
        self._groups = cycle([self._group(task, slice(first, None, groups)) for first in range(groups)])

    def load(self, online: Weights, target: Weights | None = None) -> None:
        self.online.load_arrays(online.arrays)
        self.version = online.version
        if target is not None and self.target is not None:
            self.target.load_arrays(target.arrays)

    def anneal(self, run_env_steps: int, actors: int | None = None) -> None:
        """Tell the actor how far the whole run has come, and how many actors it has if it was scaled."""
        if actors is not None and actors != self._config.actors.count:
            self._config = self._config.with_actors(actors)
        self.epsilons = epsilons(self._config.actors, self._index, run_env_steps)

    def step(self) -> Chunks | None:
        """Advance one group of games by one env step; return any chunks that this completes."""
        assert self.version is not None, "an actor needs weights before it can play"
        group = next(self._groups)
        first = self._collect(group) if group.running else np.ones(len(group.score), bool)
        seen = group.seen
        q, value = group.policy(seen.frame, first)
        # An untrained network would hold one action down, so the warm-up is played at random.
        action = epsilon_greedy(q, self.epsilons[group.members] if self.version.update else 1.0, self._rng)
        group.games.send(action)
        group.running = True
        last = seen.terminated | seen.truncated
        group.recorder.act(seen.frame, first, last, action, q, value, self.version.update)
        return group.recorder.flush()

    def stats(self) -> ActorStats:
        return ActorStats(
            self._env_steps, self._episodes, list(self._scores), self.version and self.version.update
        )

    def _collect(self, group: _Group) -> np.ndarray:
        """Take in the result of the group's last actions. Returns which games have started anew."""
        before, seen = group.seen, group.games.recv()
        group.seen = seen
        first = before.terminated | before.truncated
        group.recorder.result(*as_learned(self._config.env, before, seen), seen.truncated)
        self._env_steps += int(np.count_nonzero(~first))
        group.score = np.where(first, 0, group.score + seen.reward)
        finished = group.score[seen.terminated | seen.truncated].tolist()
        self._episodes += len(finished)
        self._scores.extend(finished)
        return first

    def _group(self, task: Task, members: slice) -> _Group:
        config, count = self._config, len(self.epsilons[members])
        games = task.make(count, config.actors.threads, config.env.max_episode_frames)
        return _Group(
            members,
            games,
            Policy(task.spec, count, self.online, self.target, config.learner.double),
            Recorder(
                task.spec,
                Layout.of(config, task.spec.stack),
                count,
                config.learner.gamma,
                config.flush_phases,
            ),
            games.reset(game_seeds(self._rng, count)),
            np.zeros(count),
        )
