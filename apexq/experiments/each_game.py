"""What a report shows of one game, and of each run's schedules."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from apexq.environments.names import random_and_human
from apexq.experiments import published
from apexq.experiments.comparison import Run
from apexq.experiments.groups import Group
from apexq.monitoring.charts import Chart, Curve, Series, aligned, thinned, time_unit
from apexq.monitoring.history import FRAMES, LEARNING, SECONDS

SCHEDULES = ("learning_rate", "epsilon")  # seldom depend on the game, so all runs share a chart


class Standing(NamedTuple):
    group: Group
    score: float
    frames: int
    runs: int


@dataclass
class Game:
    name: str
    standings: list[Standing]
    scores: dict[str, Chart]  # this and the next: by the end of a file's name
    learning: dict[str, Chart]

    @classmethod
    def of(cls, name: str, everybody: Sequence[Group], agents: Sequence[str], note: str) -> Self:
        groups = [Group(g.label, g.colour, [run for run in g.runs if run.game == name]) for g in everybody]
        standings = [
            Standing(group, fmean(run.figures["compared_score"] for run in runs), frames, len(runs))
            for group in groups
            for runs in group.counted().values()
            for frames in [runs[0].figures["compared_at_frames"]]
        ]
        learning = metric_charts(groups, [key for key in LEARNING if key not in SCHEDULES], f" on {name}")
        return cls(name, standings, _scores(name, groups, agents, note), learning)


def metric_charts(groups: Sequence[Group], keys: Sequence[str], where: str = "") -> dict[str, Chart]:
    """A line for each run that has the metric."""
    charts = {}
    for key in keys:
        series = [
            Series(run.name, group.colour, curve, kind="run", group=group.label)
            for group in groups
            for run in group.runs
            if (curve := run.history.curve(key))
        ]
        if series:
            name = LEARNING[key]
            charts[key] = Chart(name.capitalize() + where, "frames", name, series)
    return charts


def _scores(game: str, groups: Sequence[Group], agents: Sequence[str], note: str) -> dict[str, Chart]:
    ends = [run.history.evaluations[-1] for g in groups for run in g.runs if len(run.history.evaluations)]
    if not ends:
        return {}
    furthest, (time_label, unit) = np.max(ends, axis=0)[FRAMES], time_unit(np.max(ends, axis=0)[SECONDS])
    levels = dict(zip(("random", "human"), random_and_human(game) or (), strict=False))
    by_frames = [each for group in groups for each in _series(group, FRAMES, 1)]
    by_frames += published.of_game(game, agents, furthest, note)
    by_time = [each for group in groups for each in _series(group, SECONDS, unit)]
    return {
        "score-frames": Chart(f"Score on {game}", "frames", "score", by_frames, levels),
        "score-time": Chart(f"Score on {game}", time_label, "score", by_time, levels),
    }


def _series(group: Group, against: int, unit: int) -> list[Series]:
    """Its runs, and the mean and range of those that count."""
    curves: list[tuple[Run, Curve]] = [
        (run, Curve(curve.x / unit, curve.y)) for run in group.runs if (curve := run.history.scores(against))
    ]
    series = [Series(run.name, group.colour, curve, kind="run", group=group.label) for run, curve in curves]
    counted = [curve for run, curve in curves if not run.figures["left_out"]]
    if len(counted) == len(curves) == 1:
        return [Series(group.label, group.colour, counted[0])]
    if counted:
        x, values = aligned([thinned(curve) for curve in counted])
        band = np.array([values.min(axis=0), values.max(axis=0)])
        series += [Series(group.label, group.colour, Curve(x, values.mean(axis=0)), band)] if len(x) else []
    return series
