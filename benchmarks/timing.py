"""Rates of repeated work."""

import time
from collections.abc import Callable
from statistics import median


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
