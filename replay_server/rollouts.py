"""The replay role for on-policy methods: hands each step to the learner once, while it is fresh."""

import time
from collections import deque
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import numpy as np

from apexq_core.chunk import Blocks, Chunks
from apexq_core.config import Config
from apexq_core.messages import ReplayStats, Rollout, Version
from replay_server.role import Server

PATIENCE = 3  # a call that takes this many times as long as usual is no longer counted on
FIRST_CALL_SECONDS = 2.0  # taken as usual until one has been timed


class _Call(NamedTuple):
    chunks: Chunks
    version: Version


class RolloutQueue(Server):
    """A rollout is the next `config.rollout_calls` calls, from whichever actors.

    The learner announces one version after each. An actor may begin a call only if the calls ahead of it
    leave it within `rollout.max_lag`, so none is wasted while all are well. If one is overdue, another
    actor may play in its place; a call that ends up too old is dropped and counted.
    """

    def __init__(
        self,
        config: Config,
        incarnation: int = 0,
        past: ReplayStats | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._size, self._clock = config.rollout_calls, clock
        self._rollouts_ahead = config.rollout.max_lag + 1
        past = past or ReplayStats()
        self.inserted, self._stale = past.inserted, past.stale
        self._fresh: deque[Version] = deque(maxlen=self._rollouts_ahead)  # newest first
        self._calls: list[_Call] = []
        self._begun: dict[int, float] = {}  # by actor
        self._durations: deque[float] = deque(maxlen=15)
        self._training = False
        self._lag: int | None = None

    def announce(self, version: Version) -> None:
        """The learner is also done with any rollout that it took, or never got it."""
        self._training = False
        if self._fresh and self._fresh[0] == version:
            return
        if self._fresh and self._fresh[0].incarnation != version.incarnation:
            self._fresh.clear()
        self._fresh.appendleft(version)
        self._drop_stale()

    def may_play(self) -> bool:
        since = self._clock() - PATIENCE * median(self._durations or [FIRST_CALL_SECONDS])
        expected = sum(begun > since for begun in self._begun.values())
        room = self._size * (self._rollouts_ahead - self._training)
        return bool(self._fresh) and len(self._calls) + expected < room

    def begin(self, actor: int) -> None:
        """The actor then fetches the newest weights."""
        self._begun[actor] = self._clock()

    def insert(self, chunks: Chunks | None, actor: int = 0, version: Version | None = None) -> None:
        begun = self._begun.pop(actor, None)
        if chunks is None or version is None:
            return
        if begun is not None:
            self._durations.append(self._clock() - begun)
        self.inserted += chunks.transitions
        self._calls.append(_Call(chunks, version))
        self._drop_stale()

    def has_work(self, request: None) -> bool:
        return len(self._calls) >= self._size

    def exchange(self, request: None) -> Rollout | None:
        if not self.has_work(request):
            return None
        self._calls.sort(key=lambda call: call.version)
        taken, self._calls = self._calls[: self._size], self._calls[self._size :]
        self._training, self._lag = True, self._fresh.index(taken[0].version)
        blocks = Blocks.join([block for call in taken for block in call.chunks.blocks.split()])
        return Rollout(blocks, np.concatenate([call.chunks.rows for call in taken]), self.inserted)

    def stats(self) -> ReplayStats:
        return ReplayStats(
            sum(call.chunks.transitions for call in self._calls),
            sum(len(call.chunks.blocks.data) + call.chunks.rows.nbytes for call in self._calls),
            warm=self._lag is not None,
            learner_behind=self._training or len(self._calls) >= self._size,
            inserted=self.inserted,
            past_warmup=self.inserted,
            stale=self._stale,
            figures={"rollout_lag": self._lag, "stale_env_steps": self._stale},
        )

    def _drop_stale(self) -> None:
        self._stale += sum(call.chunks.transitions for call in self._calls if call.version not in self._fresh)
        self._calls = [call for call in self._calls if call.version in self._fresh]
