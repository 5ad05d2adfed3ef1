"""Rates of repeated work."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any


def per_second(work: Callable[[], float], seconds: float = 1.5, repeats: int = 3) -> float:
    """The median rate of whatever `work` counts, after one call to warm up."""
    work()
    rates = []
    for _ in range(repeats):
        start, count = time.perf_counter(), 0.0
        while (elapsed := time.perf_counter() - start) < seconds:
            count += work()
        rates.append(count / elapsed)
    return median(rates)


class Stopwatch:
    """Sums the time spent in the functions that it has wrapped."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock, self.seconds = clock, 0.0

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = self._clock()
            result = function(*arguments)
            self.seconds += self._clock() - start
            return result

        return call
