"""Lends idle cores to the learner.

Threads that share a core with another role hold each other up at every layer, so a fixed count either
leaves cores idle or is slower than one thread.
"""

import time
from collections.abc import Callable

import torch

from apexq.settings.machine import idle_seconds

PERIOD_SECONDS = 0.2  # the kernel counts in hundredths of a second
IDLE_SHARE = 0.6  # a core is taken if others leave it this much


class SpareThreads:
    """Call `adjust` between updates, from the thread that makes them."""

    def __init__(
        self, threads: int, spare: int, clock: Callable[[], tuple[float, float]] | None = None
    ) -> None:
        """`clock` gives the time, and the processor time that was idle or this process's own."""
        self._least, self._most = threads, threads + spare
        self._clock = clock or (lambda: (time.monotonic(), idle_seconds() + time.process_time()))
        self._last = self._clock()
        self._due = time.monotonic() + PERIOD_SECONDS

    def adjust(self) -> None:
        if time.monotonic() >= self._due:
            self._due, before, self._last = time.monotonic() + PERIOD_SECONDS, self._last, self._clock()
            cores = (self._last[1] - before[1]) / (self._last[0] - before[0])
            threads = max(self._least, min(self._most, int(cores + 1 - IDLE_SHARE)))
            if threads != torch.get_num_threads():  # setting it empties oneDNN's caches
                torch.set_num_threads(threads)
