"""`apexq report`: runs as one self-contained page, or as a table."""

import csv
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2

from apexq.console import warn
from apexq.environments.names import human_normalized
from apexq.experiments import charts
from apexq.experiments.comparison import (
    IDLE,
    Run,
    common_frames,
    differing_keys,
    find_runs,
    score_at,
    variants,
)
from apexq_core.maths.statistics import interquartile_mean_across

# Okabe and Ito's colours, which people with a colour deficiency can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f")
LABEL_KEYS = 3  # a variant is named by its settings if so few differ


def write_report(places: Sequence[str | os.PathLike[str]], path: Path) -> None:
    runs, unread = find_runs(places)
    for name, reason in unread.items():
        warn(f"{name} is left out: {reason}")
    keys = differing_keys(runs)
    groups = variants(runs, keys)
    for game in {run.game for run in runs}:
        frames = common_frames([run for run in group if run.game == game] for group in groups)
        for run in (run for run in runs if run.game == game):
            score = score_at(run, frames)
            run.figures["compared_at_frames"] = frames and int(frames)
            run.figures["compared_score"], run.figures["left_out"] = (
                (None, score) if isinstance(score, str) else (score, None)
            )
    if path.suffix == ".csv":
        _write_table(runs, unread, keys, path)
    else:
        path.write_text(_page(groups, unread, keys), encoding="utf-8", errors="replace")


def _write_table(runs: list[Run], unread: dict[str, str], keys: list[str], path: Path) -> None:
    rows = [
        {"run": run.name, "game": run.game, "seed": run.settings["seed"]}
        | {key: _setting(run.settings.get(key, IDLE)) for key in keys}
        | {name: value for name, value in run.figures.items() if name != "curve"}
        for run in runs
    ]
    rows += [{"run": name, "status": "unreadable", "left_out": reason} for name, reason in unread.items()]
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)


def _inert(value: object) -> object:
    """A spreadsheet would take some texts for formulas."""
    formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value[:1].isspace())
    return f"'{value}" if formula else value


def _setting(value: object) -> object:
    number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if number or isinstance(value, str) else json.dumps(value)


def _page(members: list[list[Run]], unread: dict[str, str], keys: list[str]) -> str:
    runs = [run for group in members for run in group]
    groups = [_variant(number, group, keys) for number, group in enumerate(members)]
    games = [_game(name, groups) for name in sorted({run.game for run in runs})]
    bars = [
        value
        for group in groups
        if group["iqm"] is not None
        for value in (group["iqm"], *(group["interval"] or ()))
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("apexq.experiments", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["show"] = lambda value, form=",.6g": "–" if value is None else format(value, form)
    environment.filters["setting"] = _setting
    return environment.get_template("report.html").render(
        runs=runs,
        keys=keys,
        left_out={run.name: run.figures["left_out"] for run in runs if run.figures["left_out"]} | unread,
        variants=groups,
        games=games,
        iqm_range=(min([0, *bars]), max([1, *bars])),
        box=charts,
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
    )


def _variant(number: int, runs: list[Run], keys: list[str]) -> dict[str, Any]:
    by_game: dict[str, list[float]] = {}
    for run in runs:
        score = run.figures["compared_score"]
        if score is not None and (normalized := human_normalized(run.game, score)) is not None:
            by_game.setdefault(run.game, []).append(normalized)
    iqm, interval = interquartile_mean_across(list(by_game.values())) if by_game else (None, None)
    values = ", ".join(f"{key}={_setting(runs[0].settings.get(key, IDLE))}" for key in keys)
    return {
        "label": (values or "all runs") if len(keys) <= LABEL_KEYS else f"settings {number + 1}",
        "colour": COLOURS[number] if number < len(COLOURS) else f"hsl({number * 137 % 360} 60% 45%)",
        "runs": runs,
        "iqm": iqm,
        "interval": interval,
        "scored_games": len(by_game),
        "scored_runs": sum(map(len, by_game.values())),
    }


def _game(name: str, groups: list[dict[str, Any]]) -> dict[str, Any]:
    legend, curves = [], []
    for group in groups:
        scored = [
            run.figures for run in group["runs"] if run.game == name and run.figures["score"] is not None
        ]
        compared = [each for each in scored if not each["left_out"]]
        if compared:
            score, frames = (
                fmean(each["compared_score"] for each in compared),
                compared[0]["compared_at_frames"],
            )
            legend.append(group | {"seeds": len(compared), "score": score, "frames": frames})
        if scored:
            curves.append(
                (
                    group["colour"],
                    [each["curve"] for each in compared + [each for each in scored if each["left_out"]]],
                    len(compared),
                )
            )
    if not curves:
        return {"name": name, "legend": [], "charts": []}
    longest = max(curve[-1, 1] for _, seeds, _ in curves for curve in seeds)
    unit, size = ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 120 else ("seconds", 1)
    drawn = [
        charts.chart(
            [
                (colour, [charts.Curve(c[:, column] / by, c[:, 2]) for c in seeds], pooled)
                for colour, seeds, pooled in curves
            ],
            label,
        )
        for column, by, label in ((0, 1, "frames"), (1, size, f"wall-clock {unit}"))
    ]
    return {"name": name, "legend": legend, "charts": drawn}
