"""Intervals and aggregates of scores. The resampling is seeded, so a figure repeats."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 4000

Interval = tuple[float, float]


def mean_interval(scores: Sequence[float]) -> Interval | None:
    """A 95% percentile bootstrap interval of the mean. One score gives none."""
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    return _middle(np.array([rng.choice(values, len(values)).mean() for _ in range(RESAMPLES)]))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Over the last axis, without its lowest and highest quarters."""
    count = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1)


def _middle(estimates: np.ndarray) -> Interval:
    low, high = np.quantile(estimates, [0.025, 0.975]).tolist()
    return low, high
