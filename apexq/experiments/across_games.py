"""What a report says of all games together. Groups are compared only on the games that they share."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from apexq.environments.names import atari57, normalized
from apexq.experiments import estimates, published
from apexq.experiments.comparison import Run
from apexq.experiments.groups import Group
from apexq.experiments.published import LEVELS, NORMALIZED
from apexq.monitoring.charts import Chart, Curve, Estimate, Intervals, Series, time_unit
from apexq.monitoring.history import FRAMES, SECONDS

ALL_PAIRS = 5  # with more groups than this, each is compared with the first only

Games = dict[str, list[Run]]


@dataclass
class AcrossGames:
    """Of the games that have a human's score. Each dict of charts is by the name of its file."""

    games: list[str]
    unshared: list[str]
    frames: list[int] = field(default_factory=list)  # at which the games are compared
    final: dict[str, Intervals] = field(default_factory=dict)
    curves: dict[str, Chart] = field(default_factory=dict)
    profiles: dict[str, Chart] = field(default_factory=dict)
    beside_published: dict[str, Chart] = field(default_factory=dict)

    @classmethod
    def of(cls, groups: Sequence[Group], agents: Sequence[str], note: str) -> Self:
        scored = [(group, games) for group in groups if (games := group.counted()).keys() & atari57()]
        played = [game for game in atari57() if any(game in games for _, games in scored)]
        shared = [game for game in played if all(game in games for _, games in scored)]
        if not shared:
            return cls(shared, played)
        scored = [(group, {game: games[game] for game in shared}) for group, games in scored]
        frames = sorted({runs[0].figures["compared_at_frames"] for runs in scored[0][1].values()})
        ours = [
            published.Entrant(group.label, group.colour, _curves(games, FRAMES)) for group, games in scored
        ]
        beside = published.beside(ours, agents, frames[0], note) if agents else {}
        return cls(
            shared,
            [game for game in played if game not in shared],
            frames,
            _final(scored),
            _learning(scored, frames[0]),
            {"profile": _profile(scored)},
            {
                f"{name.lower()}-published": chart
                for name, chart in beside.items()
                if any(each.kind == "published" for each in chart.series)
            },
        )


def improvements(groups: Sequence[Group]) -> Intervals | None:
    """For each pair, on the games that both have, Atari's or not."""
    scores = [(group, _scores(games)) for group in groups if (games := group.counted())]
    pairs = list(itertools.combinations(scores, 2))
    found = []
    for (other, theirs), (group, ours) in pairs if len(scores) <= ALL_PAIRS else pairs[: len(scores) - 1]:
        if both := [game for game in ours if game in theirs]:
            chance = estimates.improvement([ours[game] for game in both], [theirs[game] for game in both])
            label = f"{group.label} over {other.label}, on {len(both)} game{'s' * (len(both) > 1)}"
            found.append(_estimate(label, group.colour, chance))
    return Intervals("Probability of improvement", "probability", found, [0, 0.5, 1]) if found else None


def _final(scored: Sequence[tuple[Group, Games]]) -> dict[str, Intervals]:
    results = [(group, estimates.aggregate(_normalized(games))) for group, games in scored]
    return {
        name.lower(): Intervals(
            name, NORMALIZED, [_estimate(g.label, g.colour, each[name]) for g, each in results], [0, 1]
        )
        for name in estimates.AGGREGATES
    }


def _learning(scored: Sequence[tuple[Group, Games]], frames: int) -> dict[str, Chart]:
    """In time, a group goes as far as its first run to reach the point of comparison."""
    seconds = [min(_seconds_taken(run) for runs in games.values() for run in runs) for _, games in scored]
    axes: dict[str, tuple[int, Sequence[float], str, int]] = {
        "frames": (FRAMES, [frames] * len(scored), "frames", 1)
    }
    axes["time"] = (SECONDS, seconds, *time_unit(max(seconds)))
    charts = {}
    for against, (column, limits, label, unit) in axes.items():
        series: dict[str, list[Series]] = {}
        for (group, games), limit in zip(scored, limits, strict=True):
            x, curves = published.aggregated(_curves(games, column), limit)
            for name, (y, band) in curves.items():
                series.setdefault(name, []).append(
                    Series(group.label, group.colour, Curve(x / unit, y), band)
                )
        for name, each in series.items():
            charts[f"{name.lower()}-{against}"] = Chart(
                f"{name} against {against}", label, NORMALIZED, each, LEVELS
            )
    return charts


def _profile(scored: Sequence[tuple[Group, Games]]) -> Chart:
    tables = [_normalized(games) for _, games in scored]
    scores = np.concatenate([game for table in tables for game in table])
    # A few games score thousands of times a human's, and would leave no room for the rest.
    low, high = np.quantile(scores, [0.05, 0.95], method="inverted_cdf")
    margin = 0.05 * (max(high, 0) - min(low, 0) or 1)
    thresholds = np.linspace(min(low - margin, 0), high + margin, 80)
    series = []
    for (group, _), table in zip(scored, tables, strict=True):
        share, band = estimates.profile(table, thresholds)
        series.append(Series(group.label, group.colour, Curve(thresholds, share), band))
    return Chart("Performance profile", NORMALIZED, "share of runs above it", series)


def _seconds_taken(run: Run) -> float:
    rows = run.history.evaluations
    return np.interp(run.figures["compared_at_frames"], rows[:, FRAMES], rows[:, SECONDS])


def _curves(games: Games, against: int) -> dict[str, list[Curve]]:
    return {game: [c for run in runs if (c := run.history.scores(against))] for game, runs in games.items()}


def _scores(games: Games) -> dict[str, np.ndarray]:
    return {game: np.array([run.figures["compared_score"] for run in runs]) for game, runs in games.items()}


def _normalized(games: Games) -> list[np.ndarray]:
    return [normalized(game, scores) for game, scores in _scores(games).items()]


def _estimate(label: str, colour: str, estimated: estimates.Estimated) -> Estimate:
    value, ends = estimated
    return Estimate(label, colour, float(value), None if ends is None else (float(ends[0]), float(ends[1])))
