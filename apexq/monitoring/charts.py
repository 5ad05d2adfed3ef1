"""What a chart shows, apart from how it is drawn. The live page, the report and its files share these."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

POINTS = 80  # a longer curve is drawn averaged down to this many
# Okabe and Ito's colours, which people with a colour deficiency can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f")

Row = dict[str, object]


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Series(NamedTuple):
    label: str
    colour: str
    curve: Curve
    band: np.ndarray | None = None  # [2, points] its low and high edges
    kind: Literal["main", "run", "published"] = "main"  # a "run" is thin
    group: str = ""  # of a run: its entry in the legend


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    levels: Mapping[str, float] = field(default_factory=dict)  # lines across, by name

    def legend(self) -> dict[str, Series]:
        """A series to stand for each name."""
        entries = {each.group or each.label: each for each in self.series}
        return entries | {each.label: each for each in self.series if not each.group}

    def rows(self) -> Iterator[Row]:
        for each in self.series:
            edges = [(None, None)] * len(each.curve.x) if each.band is None else each.band.T.tolist()
            for x, y, (low, high) in zip(each.curve.x.tolist(), each.curve.y.tolist(), edges, strict=True):
                point = {self.x_label: x, self.y_label: y, "low": low, "high": high}
                yield {"curve": each.label, "kind": each.kind, "group": each.group, **point}


class Estimate(NamedTuple):
    label: str
    colour: str
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Intervals:
    """A dot and a bar for each estimate."""

    title: str
    x_label: str
    estimates: Sequence[Estimate]
    marks: Sequence[float]  # lines from top to bottom

    def rows(self) -> Iterator[Row]:
        for each in self.estimates:
            low, high = each.interval or (None, None)
            yield {"name": each.label, self.x_label: each.value, "low": low, "high": high}


def colour(number: int) -> str:
    """Past the palette, hues are a golden angle apart."""
    if number < len(COLOURS):
        return COLOURS[number]
    channels = 130 + 85 * np.cos(np.radians(number * 137.5 - np.array([0, 120, 240])))
    return "#" + bytes(channels.astype(np.uint8)).hex()


def aligned(
    curves: Sequence[Curve], points: int = POINTS, limit: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Points x, and each curve's value there [curves, points], over the stretch that all of them cover.

    It ends at `limit`, unless it only begins there. The curves' own points are kept if they are few.
    """
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    x = np.empty(0)
    if start <= end:
        end = max(start, min(end, limit))
        x = np.unique(np.concatenate([curve.x for curve in curves]).clip(start, end))
        x = x if len(x) <= points else np.linspace(start, end, points)
    return x, np.array([np.interp(x, *curve) for curve in curves])


def thinned(curve: Curve) -> Curve:
    """The first and the last point stay as they are."""
    if (count := len(curve.x)) <= POINTS:
        return curve
    starts = np.append(0, np.linspace(1, count - 1, POINTS - 1).astype(int))
    return Curve(*(np.add.reduceat(values, starts) / np.diff(starts, append=count) for values in curve))


def time_unit(longest_seconds: float) -> tuple[str, int]:
    """An axis's label, and the seconds in its unit."""
    units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
    name, size = next((each for each in units if longest_seconds > 2 * each[1]), units[-1])
    return f"wall-clock {name}", size
