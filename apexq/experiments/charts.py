"""The geometry of a report's charts; the page's template turns it into SVG."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 460, 250
LEFT, RIGHT, TOP, BOTTOM = 54, 444, 10, 208
POINTS = 80  # a longer curve is averaged down to this many


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def band(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Points x, and each curve's value there [curves, points], over the stretch that all of them cover."""
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    x = np.linspace(start, end, POINTS if end > start else int(end == start))
    return x, np.array([np.interp(x, *curve) for curve in curves])


def chart(groups: Sequence[tuple[str, Sequence[Curve], int]], x_label: str) -> dict[str, Any]:
    """Each group is a colour, its seeds' curves, and how many of the first of those go into its mean."""
    groups = [(colour, [_thinned(curve) for curve in curves], pooled) for colour, curves, pooled in groups]
    xs, ys = (
        np.concatenate(each) for each in zip(*(c for _, curves, _ in groups for c in curves), strict=True)
    )
    x_ticks, y_ticks = _ticks(0, xs.max()), _ticks(ys.min(), ys.max())

    def across(x: Any) -> Any:
        return np.interp(x, x_ticks[[0, -1]], [LEFT, RIGHT]).round(1)

    def down(y: Any) -> Any:
        return np.interp(y, y_ticks[[0, -1]], [BOTTOM, TOP]).round(1)

    def points(x: np.ndarray, y: np.ndarray) -> str:
        return " ".join(f"{a:g},{b:g}" for a, b in zip(across(x).tolist(), down(y).tolist(), strict=True))

    series = []
    for colour, curves, pooled in groups:
        x, values = band(curves[:pooled]) if pooled > 1 else (curves[0].x, curves[0].y[None])
        x, values = (x, values) if pooled else (x[:0], values[:, :0])
        outline = np.concatenate([x, x[::-1]]), np.concatenate([values.min(axis=0), values.max(axis=0)[::-1]])
        seeds = [points(*curve) for curve in curves if len(curves) > 1 or not pooled]
        mean = values.mean(axis=0)
        end = points(x[-1:].repeat(2), mean[-1:].repeat(2))  # a line of no length shows as a dot
        series.append(
            {"colour": colour, "seeds": seeds, "band": points(*outline), "mean": points(x, mean), "end": end}
        )
    return {
        "series": series,
        "x_label": x_label,
        "x_ticks": [(across(tick), _short(tick)) for tick in x_ticks],
        "y_ticks": [(down(tick), _short(tick)) for tick in y_ticks],
    }


def _thinned(curve: Curve) -> Curve:
    if len(curve.x) <= POINTS:
        return curve
    starts = np.linspace(0, len(curve.x), POINTS, endpoint=False).astype(int)
    counts = np.diff(starts, append=len(curve.x))
    return Curve(*(np.add.reduceat(values, starts) / counts for values in curve))


def _ticks(low: float, high: float) -> np.ndarray:
    """Up to about six round numbers that cover the range."""
    rough = ((high - low) or abs(high) or 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
    first = math.floor(low / step)
    return step * np.arange(first, max(first + 1, math.ceil(high / step)) + 1, dtype=float)


def _short(value: float) -> str:
    size, suffix = next(((n, s) for n, s in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(value) >= n), (1, ""))
    return f"{value / size:.6g}{suffix}"
