"""Reads runs, and finds the count of frames at which they are compared."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median, median_low
from typing import Any

import numpy as np

from apexq.environments.names import human_normalized
from apexq.monitoring.history import FRAMES, MEAN, History
from apexq.monitoring.terminal import bottleneck
from apexq.playing.protocol import described, protocol
from apexq.settings import values as settings
from apexq.storage.records import Line
from apexq.storage.run_folder import RunFolder
from apexq_core.errors import InputError

IDLE = "n/a"  # stands for a setting that does not apply to a run
NEAR = 0.05  # an evaluation within this share of a count of frames is taken to be at it


class Run:
    def __init__(self, path: Path, name: str) -> None:
        """Reads all that a report needs, so that what cannot be read shows here."""
        self.name, folder = name, RunFolder(path)
        # What it was trained with, whatever has been edited since. It is also far quicker to read than YAML.
        self.config = settings.validate(folder.checkpoints.settings() or folder.settings())
        self.game, self.protocol = self.config.env.id, described(protocol(self.config))
        self.settings = settings.in_force(self.config)
        self.sized = {key for key, value in folder.auto().items() if self.settings.get(key) == value}
        self.sized.discard("replay.capacity")  # which changes what is learned
        self.starts = folder.starts()
        self.provenance = _provenance(self.starts)
        self.preset = self.provenance["preset"]
        self.history = History.read(folder.metrics)
        self.kept = self._take_in(list(folder.evaluations.read().values()))
        self.figures = self._figures(folder)

    def _take_in(self, results: list[Line]) -> list[Line]:
        """Those of `apexq eval`, as rows of a table. Under the run's own protocol they join its curve."""
        rows, counting = [], {}
        for result in sorted(results, key=lambda each: (each["updates"], len(each["scores"]))):
            rows.append(
                result | {"protocol": described(result["protocol"]), "episodes": len(result["scores"])}
            )
            if rows[-1]["protocol"] == self.protocol and result["frames"] and self.history.take_in(result):
                counting[result["updates"]] = rows[-1]
        return [row | {"counts": counting.get(row["updates"]) is row} for row in rows]

    def _figures(self, folder: RunFolder) -> dict[str, Any]:
        """Its row of the table."""
        summary, scores = folder.summary(), self.history.evaluations[:, MEAN]
        score, status = float(scores[-1]) if len(scores) else None, folder.status(summary)
        training = [
            line for line in self.history.lines if line["updates_per_second"] and line["loss"] is not None
        ]
        rates = {
            key: median(line[key] for line in training) if training else None
            for key in ("frames_per_second", "updates_per_second", "actor_wait", "learner_wait", "loss")
        }
        return {
            "status": "running" if status == "starting" else status,
            "score": score,
            "human_normalized": None if score is None else human_normalized(self.game, score),
            "best_score": (summary.get("best_evaluation") or {}).get("mean"),
            **{key: summary.get(key) for key in ("frames", "seconds", "updates", "restarts")},
            **{key: value for key, value in rates.items() if key != "loss"},
            "bottleneck": bottleneck(rates),
        }


def find_runs(places: Sequence[str | os.PathLike[str]]) -> tuple[list[Run], dict[str, str]]:
    """The runs, and why the others cannot be read. Each is named by its path below what holds them all."""
    paths: dict[Path, Path] = {}  # by where they really are
    for place in places:
        found = list(_run_folders(Path(os.path.abspath(Path(place).expanduser())), set()))  # noqa: PTH100
        if not found and not (len(places) > 1 and Path(place).exists()):  # `runs/*` also matches files
            raise InputError(f"{place} is not a run folder, and holds none")
        paths |= {path.resolve(): path for path in found if path.resolve() not in paths}
    if not paths:
        raise InputError("none of those is a run folder")
    root, runs, unread = os.path.commonpath([path.parent for path in paths.values()]), [], {}
    for path in paths.values():
        name = str(path.relative_to(root))
        try:
            runs.append(Run(path, name))
        except (InputError, OSError) as error:
            unread[name] = str(error)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            unread[name] = f"its metrics or records are not a run's ({error!r})"
    if not runs:
        raise InputError(next(iter(unread.values())))
    _mark_sized(runs)
    return runs, unread


def common_frames(groups: Iterable[Sequence[Run]]) -> float | None:
    """Where groups of one game's runs are compared: as far as each group's finished runs have come, but for
    any that are under half as long as is usual there. With none finished, as far as the others have."""
    scored = [
        [run for run in group if run.figures["score"] is not None and run.figures["status"] != "failed"]
        for group in groups
    ]
    finished = [[run for run in group if run.figures["status"] == "finished"] for group in scored]
    reaches = [
        [run.history.evaluations[-1, FRAMES] for run in group]
        for group in (finished if any(finished) else scored)
        if group
    ]
    return min(
        (frames for group in reaches for frames in group if frames >= median_low(group) / 2), default=None
    )


def score_at(run: Run, frames: float | None) -> float | str:
    """Its score at that point, or why it has none."""
    at, scores = run.history.evaluations[:, [FRAMES, MEAN]].T
    if run.figures["status"] == "failed":
        return "it failed"
    if frames is None or not len(at):
        return "it has no evaluation yet"
    if len(near := np.flatnonzero(abs(at - frames) <= NEAR * frames)):
        return float(scores[near[-1] if near[-1] == len(at) - 1 else abs(at - frames).argmin()])
    if at[-1] < frames:
        return f"it is {run.figures['status']}, and was last evaluated at {at[-1]:,.0f} frames"
    return (
        f"its first evaluation is at {at[0]:,.0f} frames"
        if at[0] > frames
        else float(np.interp(frames, at, scores))
    )


def _provenance(starts: Sequence[Line]) -> dict[str, str | None]:
    """Each is None if the run does not record it. What changed with a resume is given in turn."""

    def in_turn(texts: Iterable[str | None]) -> str | None:
        return "; then ".join(text for text, _ in itertools.groupby(texts) if text) or None

    return {
        "preset": in_turn(start["preset"] for start in starts),
        "version": in_turn(start["versions"]["apexq"] for start in starts),
        "command": " && ".join(start["command"] for start in starts) or None,
        "hardware": in_turn(_hardware(start["hardware"]) for start in starts),
    }


def _hardware(machine: Line) -> str:
    parts = [f"{machine['cores']} cores of {machine['cpu']}", f"{machine['memory_bytes'] / 1e9:.0f} GB"]
    cluster = None if machine["cluster_cores"] is None else "on a cluster"
    return ", ".join(filter(None, [*parts, machine["gpu"], cluster]))


def _mark_sized(runs: Sequence[Run]) -> None:
    """A value is "auto" if any run was sized to it, as not every folder records that it was."""
    sized = {(key, run.settings[key]) for run in runs for key in run.sized}
    for run in runs:
        run.settings |= {key: "auto" for key, value in sized if run.settings.get(key) == value}


def _run_folders(path: Path, seen: set[str]) -> Iterator[Path]:
    """Links are followed. A broken one, and a folder that cannot be listed, may be runs too."""
    if (real := os.path.realpath(path)) in seen:
        return
    seen.add(real)
    try:
        names = sorted(each.name for each in path.iterdir())
    except OSError as error:
        if not isinstance(error, NotADirectoryError) and os.path.lexists(path):
            yield path
        return
    if "metrics.jsonl" in names or ("config.yaml" in names and "checkpoints" in names):
        yield path
    else:
        for name in names:
            yield from () if name.startswith(".") else _run_folders(path / name, seen)
