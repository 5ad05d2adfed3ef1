"""A run's metrics as curves."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from apexq.monitoring.charts import POINTS, Curve
from apexq.storage.metrics_file import MetricsFile
from apexq.storage.records import Line

# The metrics that tell how learning goes, with their names in charts.
LEARNING = {"loss": "loss", "mean_q": "values", "learning_rate": "learning rate", "epsilon": "mean ε"}
FRAMES, SECONDS, MEAN, UPDATES, EPISODES = range(5)  # the columns of `History.evaluations`


class History:
    def __init__(self, lines: Sequence[Line], evaluations: Iterable[Line]) -> None:
        self.lines = lines
        rows = [(e["frames"], e["seconds"], e["mean"], e["updates"], len(e["scores"])) for e in evaluations]
        self.evaluations = np.array(rows, float).reshape(-1, 5)

    @classmethod
    def read(cls, metrics: MetricsFile) -> Self:
        """Every evaluation, and as many lines as a chart shows."""
        return cls(metrics.sampled(POINTS - 1), metrics.evaluations())

    def curve(self, name: str, against: str = "frames") -> Curve | None:
        """None if the run has no such metric, or none yet."""
        points = [(line[against], line[name]) for line in self.lines if line.get(name) is not None]
        return Curve(*np.array(points, float).T) if points else None

    def scores(self, against: int = FRAMES) -> Curve | None:
        rows = self.evaluations
        return Curve(rows[:, against], rows[:, MEAN]) if len(rows) else None

    def take_in(self, result: Line) -> bool:
        """Add a result of `apexq eval`, unless its policy has been scored on more episodes."""
        rows, episodes = self.evaluations, len(result["scores"])
        if len(same := np.flatnonzero(rows[:, UPDATES] == result["updates"])):
            row = rows[same[abs(rows[same, FRAMES] - result["frames"]).argmin()]]
            if better := bool(episodes >= row[EPISODES]):
                row[[MEAN, EPISODES]] = result["mean"], episodes
            return better
        new = [result["frames"], result["seconds"], result["mean"], result["updates"], episodes]
        self.evaluations = np.insert(rows, rows[:, UPDATES].searchsorted(result["updates"]), new, axis=0)
        return True
