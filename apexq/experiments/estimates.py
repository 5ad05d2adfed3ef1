"""Statistics of a few runs on many games, after Agarwal et al., 2021.

Each takes one array for each game, of its runs' scores. The 95% percentile intervals resample each
game's runs. That is seeded, so a figure repeats. With one run of each game there is nothing to resample.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from apexq_core.maths.statistics import interquartile_mean

RESAMPLES = 2000

Games = Sequence[np.ndarray]
Estimated = tuple[np.ndarray, np.ndarray | None]  # values [...], and their low and high ends [2, ...]
# Of all runs' scores [..., runs], and of the games' means [..., games].
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]

AGGREGATES: dict[str, Statistic] = {
    "IQM": lambda runs, _: interquartile_mean(runs),
    "Median": lambda _, means: np.median(means, axis=-1),
    "Mean": lambda _, means: means.mean(axis=-1),
}
# Where only each game's mean is known. Four copies let exactly a quarter go at each end, of ten games too.
OF_MEANS = AGGREGATES | {"IQM": lambda _, means: interquartile_mean(means.repeat(4, axis=-1))}


def aggregate(games: Games, statistics: dict[str, Statistic] = AGGREGATES) -> dict[str, Estimated]:
    sizes, scores = tuple(map(len, games)), np.concatenate(games)

    def of(runs: np.ndarray) -> list[np.ndarray]:
        means = np.add.reduceat(runs, np.cumsum([0, *sizes[:-1]]), axis=-1) / sizes
        return [statistic(runs, means) for statistic in statistics.values()]

    ends = map(_middle, of(scores[_draws(sizes)])) if max(sizes) > 1 else [None] * len(statistics)
    return dict(zip(statistics, zip(of(scores), ends, strict=True), strict=True))


def aggregate_curves(games: Games, statistics: dict[str, Statistic] = AGGREGATES) -> dict[str, Estimated]:
    """Each game's array is [runs, points]."""
    points = [aggregate([game[:, at] for game in games], statistics) for at in range(games[0].shape[1])]
    curves: dict[str, Estimated] = {}
    for name in statistics:
        values, ends = zip(*(point[name] for point in points), strict=True)
        curves[name] = np.array(values), None if ends[0] is None else np.array(ends).T
    return curves


def profile(games: Games, thresholds: np.ndarray) -> Estimated:
    """The share of all runs that score above each threshold."""
    sizes, above = tuple(map(len, games)), np.concatenate(games)[:, None] > thresholds
    return above.mean(axis=0), _middle(_counts(sizes) @ above / len(above)) if max(sizes) > 1 else None


def improvement(first: Games, second: Games) -> Estimated:
    """The chance that a run of `first` beats one of `second`, on a game drawn at random. A tie is half."""
    sizes = [tuple(map(len, games)) for games in (first, second)]
    ours, theirs = (np.split(_counts(each, seed), np.cumsum(each), axis=1) for seed, each in enumerate(sizes))
    chances, drawn = [], []
    for x, y, x_counts, y_counts in zip(first, second, ours, theirs, strict=False):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        chances.append(wins.mean())
        drawn.append((x_counts @ wins * y_counts).sum(axis=1) / wins.size)
    return np.mean(chances), _middle(np.mean(drawn, axis=0)) if min(map(max, sizes)) > 1 else None


@lru_cache(4)
def _draws(sizes: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """[resamples, runs]: for each run, the index of one of the same game."""
    firsts, counts = np.repeat(np.cumsum([0, *sizes[:-1]]), sizes), np.repeat(sizes, sizes)
    return firsts + np.random.default_rng(seed).integers(counts, size=(RESAMPLES, len(counts)))


def _counts(sizes: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """[resamples, runs]: how often each run is drawn."""
    draws = _draws(sizes, seed)
    cells = draws + draws.shape[1] * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


def _middle(estimates: np.ndarray) -> np.ndarray:
    return np.quantile(estimates, [0.025, 0.975], axis=0)
