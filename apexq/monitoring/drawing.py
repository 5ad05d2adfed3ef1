"""Draws charts with Matplotlib, which is slow to import: import this where it is needed."""

import io
import re
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from apexq.monitoring.charts import Chart, Intervals, thinned

GREY = "#767676"  # legible on white and on black
WIDTH, HEIGHT = 4.4, 2.6  # inches, in a page
FAR = 3  # a level that would make the y axis this many times as long is named at its edge instead
STYLE = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,  # users' text stays text
    "svg.fonttype": "none",
    "svg.hashsalt": "apexq",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GREY,
    "grid.alpha": 0.25,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 0,
    "ytick.major.pad": 0,
    "legend.frameon": False,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}
LINES: dict[str, dict[str, Any]] = {
    "main": {"linewidth": 1.8, "zorder": 3},
    "run": {"linewidth": 0.9, "alpha": 0.75},
    "published": {"linewidth": 1, "linestyle": "--", "marker": "o", "markersize": 2.5},
}
_UNDATED = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_drawing = threading.RLock()  # Matplotlib's settings are global, and pages share their axes


def inline(chart: Chart | Intervals) -> str:
    """An <svg> element, without the title and the legend, which a page can wrap better."""
    with _styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has its own fonts
        axes = _page_axes(isinstance(chart, Chart))
        for artist in (*axes.lines, *axes.collections, *axes.texts):
            artist.remove()
        height = _height(chart)
        canvas = axes.figure.canvas
        canvas.figure.set_size_inches(WIDTH, height)
        left = 0.05 if isinstance(chart, Intervals) else 0.19 if chart.y_label else 0.15
        axes.set_position((left, 0.45 / height, 0.95 - left, 1 - 0.55 / height))
        _draw(axes, chart)
        assert isinstance(canvas, FigureCanvasSVG)
        canvas.print_svg(text := io.StringIO(), metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :]
    # Drops what a page has no use for, from inside tags only.
    return re.sub(r'<(svg) [^>]*?( viewBox="[^"]*")[^>]*>|<(g) id="[^"]*">', r"<\1\3\2>", svg)


def figure(chart: Chart | Intervals) -> Figure:
    """To stand alone, with its title and legend. Write it with `save`."""
    with _styled():
        named = chart.legend() if isinstance(chart, Chart) else {}
        labels = [_wrapped(label, 34) for label in named]
        legend_lines = sum(label.count("\n") + 1 for label in labels)
        whole = Figure((5.5, _height(chart) + 0.8 + 0.1 * legend_lines), layout="constrained")
        axes = _formatted(whole.subplots(), isinstance(chart, Chart))
        _draw(axes, chart)
        axes.set_title(_wrapped(chart.title, 60), fontsize=11)
        if named:
            keys = [Line2D([], [], color=each.colour, **LINES[each.kind]) for each in named.values()]
            whole.legend(keys, labels, loc="outside lower center", ncols=2, fontsize=9)
    return whole


def save(drawn: Figure, path: Path) -> None:
    """In the format of the path's suffix."""
    with _styled():
        drawn.savefig(path, dpi=150, metadata=_UNDATED.get(path.suffix))


@contextmanager
def _styled() -> Iterator[None]:
    with _drawing, matplotlib.style.context(STYLE, after_reset=True):
        yield


@cache
def _page_axes(curves: bool) -> Axes:
    """Making axes costs several times what drawing them does, and a report has hundreds of charts."""
    canvas = FigureCanvasSVG(Figure(frameon=False))
    axes = _formatted(canvas.figure.add_axes((0, 0, 1, 1), frameon=False), curves)
    # Fixed places, or each drawing would measure every tick's label first.
    axes.xaxis.set_label_coords(0.55, 0.085, canvas.figure.transFigure)
    axes.yaxis.set_label_coords(0.045, 0.57, canvas.figure.transFigure)
    axes.set_title("", y=1)
    return axes


def _formatted(axes: Axes, curves: bool) -> Axes:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(_short)
    if not curves:
        axes.yaxis.set_major_locator(NullLocator())
    return axes


def _height(chart: Chart | Intervals) -> float:
    if isinstance(chart, Chart):
        return HEIGHT
    return 0.6 + len(chart.estimates) * (
        0.28 + 0.16 * max(len(_lines(each.label)) for each in chart.estimates)
    )


def _draw(axes: Axes, chart: Chart | Intervals) -> None:
    axes.set_xlabel(chart.x_label)
    if isinstance(chart, Chart):
        _draw_curves(axes, chart)
    else:
        _draw_intervals(axes, chart)


def _draw_curves(axes: Axes, chart: Chart) -> None:
    points, runs = [], []
    for each in chart.series:
        x, y = thinned(each.curve)
        points.append(np.column_stack([x, y]))
        if each.kind == "run":
            runs.append((points[-1], each.colour))
        else:
            dot: dict[str, Any] = {"marker": "o", "markersize": 4} if len(x) == 1 else {}
            axes.add_line(Line2D(x, y, color=each.colour, **LINES[each.kind] | dot))
        if each.band is not None:
            below, above = (np.column_stack([each.curve.x, edge]) for edge in each.band)
            points.append(np.concatenate([below, above[::-1]]))
            shade = PolyCollection([points[-1]], color=each.colour, alpha=0.18, linewidths=3 * (len(x) == 1))
            axes.add_collection(shade, autolim=False)
    if runs:
        lines, colours = zip(*runs, strict=True)
        axes.add_collection(LineCollection(lines, colors=colours, **LINES["run"]), autolim=False)
        for line, colour in (run for run in runs if len(run[0]) == 1):
            axes.plot(*line.T, ".", color=colour, alpha=0.55)
    xs, ys = np.concatenate(points).T
    low, high = float(ys.min()), float(ys.max())
    reach = (FAR - 1) * ((high - low) or np.inf)
    shown = [low, high, *(y for y in chart.levels.values() if low - reach <= y <= high + reach)]
    low, high = _padded(min(shown), max(shown), 0.11 if chart.levels else 0.05)
    axes.set(xlim=_padded(min(0, xs.min()), xs.max(), 0.015), ylim=(low, high), ylabel=chart.y_label)
    for name, level in chart.levels.items():
        text, place = name, (level - low) / (high - low)
        if 0 <= place <= 1:
            axes.axhline(level, color=GREY, linestyle=":", linewidth=1)
        else:
            text, place = f"{name} {level:,.6g} {'↑' if place > 1 else '↓'}", 0.92 if place > 1 else 0.08
        # On the side that curves which rise leave free. The lower name is under its line, so they never meet.
        across, ha = (0.01, "left") if place > 0.5 else (0.99, "right")
        up, va = (0.005, "bottom") if level == max(chart.levels.values()) else (-0.015, "top")
        style: dict[str, Any] = {"ha": ha, "va": va, "color": GREY, "fontsize": 9, "zorder": 4}
        axes.text(across, place + up, text, transform=axes.transAxes, **style)


def _draw_intervals(axes: Axes, chart: Intervals) -> None:
    ends = list(chart.marks)
    for mark in chart.marks:
        axes.axvline(mark, color=GREY, linestyle=":", linewidth=1)
    for row, each in enumerate(chart.estimates):
        ends += [each.value, *(each.interval or ())]
        if each.interval:
            axes.plot(each.interval, [row, row], color=each.colour, lw=8, alpha=0.4, solid_capstyle="butt")
        axes.plot(each.value, row, "o", color=each.colour)
        label, across = "\n".join(_lines(each.label)), axes.get_yaxis_transform()
        axes.annotate(label, (0, row), (0, 6), across, "offset points", fontsize=9, va="bottom")
    axes.set(xlim=_padded(min(ends), max(ends), 0.03), ylim=(len(chart.estimates) - 0.75, -0.8))


def _padded(low: float, high: float, share: float) -> tuple[float, float]:
    flat = high - low <= 1e-4 * abs(high)
    margin = (abs(high) or 1) * 0.1 if flat else (high - low) * share
    return low - margin, high + margin


def _lines(text: str, width: int = 52) -> list[str]:
    """XML has no place for control characters."""
    return textwrap.wrap("".join(each if each.isprintable() else "?" for each in text), width)


def _wrapped(text: str, width: int) -> str:
    return "\n".join(_lines(text, width))


def _short(value: float, _: object = None) -> str:
    size, suffix = next(((n, s) for n, s in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(value) >= n), (1, ""))
    if 0 < abs(value) < 1e-3:
        return re.sub(r"\.?0*e-0?", "e-", f"{value:.3e}") if abs(value) > 1e-15 else "0"
    return f"{value / size:.6g}{suffix}"
