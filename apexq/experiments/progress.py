"""A sweep's plan, and `apexq status` of a sweep: where each run stands, and the time left."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from apexq.monitoring.boards import FolderBoard
from apexq.monitoring.terminal import clock, columns, nearest_budget
from apexq.settings import values as settings
from apexq.storage import fetching
from apexq.storage.files import read_object
from apexq.storage.records import Line
from apexq.storage.run_folder import RunFolder
from apexq_core.errors import InputError

PLAN = "sweep.json"  # has the names of the "runs", an "id" and, if they are not beside it, their "home"


def is_sweep(folder: Path) -> bool:
    return "runs" in read_object(folder / PLAN) if folder.is_dir() else False


def status(folder: Path, fetched: bool = False) -> Line:
    """If the folder was `fetched`, its runs have come with it."""
    plan = read_object(folder / PLAN)
    with fetching.readable((not fetched and plan.get("home")) or folder, fetching.summaries) as home:
        runs = [_row(RunFolder(home / name)) for name in plan["runs"]]
    return {"runs": runs, "seconds_left": seconds_left(runs)}


def seconds_left(runs: Sequence[Line]) -> float | None:
    """If as many go on running at once as now, and those that have no pace yet take as long as the others."""
    todo = [run for run in runs if run["status"] not in ("finished", "failed")]
    lengths = [run["seconds"] + run["seconds_left"] for run in runs if run["seconds_left"] is not None]
    if not todo or not lengths:
        return None if todo else 0.0
    each = [fmean(lengths) if run["seconds_left"] is None else run["seconds_left"] for run in todo]
    at_once = sum(run["status"] in ("running", "starting") for run in todo)
    return max(*each, sum(each) / max(1, at_once))


def describe(now: Line) -> str:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else clock(value) if form == "clock" else format(value, form)

    rows = [
        [
            run["run"],
            run["status"],
            shown(run["frames"], ","),
            shown(run["score"], ",.1f"),
            shown(run["seconds_left"] or None, "clock"),
        ]
        for run in now["runs"]
    ]
    counts = Counter(run["status"] for run in now["runs"])
    left = now["seconds_left"]
    ending = (
        "; the time left is not known yet" if left is None else f"; about {clock(left)} left" * bool(left)
    )
    total = ", ".join(f"{count} {status}" for status, count in counts.items())
    return f"{columns(['run', 'status', 'frames', 'score', 'left'], *rows)}\n{total}{ending}"


def _row(folder: RunFolder) -> Line:
    row = {"run": folder.path.name, "status": "starting" if folder.in_use() else "waiting"}
    with suppress(InputError):  # it has no line of metrics yet
        line = FolderBoard(folder).read()
        stop = settings.validate(folder.checkpoints.settings() or folder.settings()).stop
        left = 0 if line["status"] == "finished" else (nearest_budget(line, stop) or [math.inf])[0]
        return row | {
            **{key: line[key] for key in ("status", "frames", "seconds")},
            "score": line["eval_score"],
            "seconds_left": max(0, left) if left < math.inf and line["status"] != "failed" else None,
        }
    return row | dict.fromkeys(["frames", "seconds", "score", "seconds_left"])
