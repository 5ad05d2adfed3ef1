"""The actor role: plays many games and emits chunks."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from pkgutil import resolve_name

import numpy as np

from actors.behaviours import Behaviour
from actors.exploration import epsilons
from actors.policy import acting_network
from actors.recorder import Recorder
from actors.rewards import Rewards
from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.messages import ActorStats, Version, Weights
from apexq_core.seeds import Stream, game_seeds, generator
from apexq_core.task import Games, Outcome, Task


@dataclass
class _Group:
    """Games that share one forward pass."""

    members: slice  # of the actor's games
    games: Games
    behaviour: Behaviour
    recorder: Recorder
    seen: Outcome
    first: np.ndarray  # whether `seen` starts an episode
    score: np.ndarray
    action: np.ndarray | None = None  # that is being played


class Actor:
    """Give it weights with `load`, then call `step` again and again."""

    def __init__(self, config: Config, task: Task, index: int, incarnation: int = 0) -> None:
        self._config, self._index = config, index
        self._rng = generator(config.seed, Stream.ACTOR, index, incarnation)
        self.online = acting_network(config, task.spec)
        self.target = acting_network(config, task.spec) if config.actors_use_target else None
        self.version: Version | None = None
        self._on_policy = config.method.on_policy
        self._env_steps = self._episodes = self._env_errors = 0
        self._last_error = ""
        self._scores: deque[float] = deque(maxlen=config.actors.envs)
        self._logged: deque[Mapping[str, float]] = deque(maxlen=config.actors.envs)
        self._rewards = Rewards(config.env, task.spec)
        # An untrained Q-network would hold one action down, so the warm-up is played at random.
        self._trained = config.init_from is not None
        self.anneal(0)
        # With a GPU, one group of games is emulated while the other waits for the network.
        groups = min(config.actors.envs, 2 if config.actors.device == "cuda" and not self._on_policy else 1)
        self._groups = cycle([self._group(task, slice(first, None, groups)) for first in range(groups)])

    def load(self, online: Weights | None, target: Weights | None = None) -> None:
        if online is not None:
            self.online.load_arrays(online.arrays)
            self.version = online.version
        if target is not None and self.target is not None:
            self.target.load_arrays(target.arrays)

    def anneal(self, run_env_steps: int, actors: int | None = None) -> None:
        """Tell the actor how far the whole run has come, and how many actors it has if it was scaled."""
        if actors is not None and actors != self._config.actors.count:
            self._config = self._config.with_actors(actors)
        self.epsilons = epsilons(self._config.actors, self._index, run_env_steps)
        if self._config.network.noisy is True:
            self.epsilons[:] = 0

    def step(self) -> Chunks | None:
        """Advance one group of games by one env step; return any chunks that this completes."""
        assert self.version is not None, "an actor needs weights before it can play"
        group = next(self._groups)
        if group.action is not None:
            self._collect(group, group.action)
            # Before the next action, which belongs to the next chunk and so to its weights.
            if self._on_policy and (chunks := group.recorder.flush()) is not None:
                return chunks
        epsilon = self.epsilons[group.members] if self.version.update or self._trained else 1.0
        action, notes = group.behaviour.act(group.seen.frame, group.first, epsilon)
        group.games.send(action)
        group.action = action
        group.recorder.act(action, notes, self.version.update)
        return None if self._on_policy else group.recorder.flush()

    def stats(self) -> ActorStats:
        return ActorStats(
            self._env_steps,
            self._episodes,
            self._env_errors,
            self._last_error,
            list(self._scores),
            self.version and self.version.update,
            list(self._logged),
        )

    def _collect(self, group: _Group, action: np.ndarray) -> None:
        """Take in the result of the group's last actions."""
        before, seen = group.seen, group.games.recv()
        first, last = before.terminated | before.truncated, seen.terminated | seen.truncated
        group.seen, group.first, group.action = seen, first, None
        reward, terminated = self._rewards(before, action, seen)
        group.recorder.result(reward, terminated, seen.truncated)
        group.behaviour.result(action, reward)
        for index, self._last_error in seen.errors.items():
            group.recorder.abandon(index)
            first[index], self._env_errors = True, self._env_errors + 1
        group.recorder.see(seen.frame, first, last)
        self._env_steps += int(np.count_nonzero(~first))
        group.score = np.where(first, 0, group.score + seen.reward)
        finished = group.score[last].tolist()
        self._episodes += len(finished)
        self._scores.extend(finished)
        self._logged.extend(seen.logged)

    def _group(self, task: Task, members: slice) -> _Group:
        config, count, spec = self._config, len(self.epsilons[members]), task.spec
        games = task.make(count, config.actors.threads, config.env.max_episode_frames)
        seen, first = games.reset(game_seeds(self._rng, count)), np.ones(count, bool)
        behaviour = resolve_name(config.method.behaviour)(
            config, spec, count, self.online, self.target, self._rng
        )
        recorder = Recorder(config, spec, count, behaviour)
        recorder.see(seen.frame, first, ~first)
        return _Group(members, games, behaviour, recorder, seen, first, np.zeros(count))
