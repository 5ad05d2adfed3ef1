"""Reads runs, and groups those that differ only in their seed or game."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median, median_low
from typing import Any

import numpy as np

from apexq.environments.names import human_normalized
from apexq.monitoring.terminal import bottleneck
from apexq.settings import values as settings
from apexq.settings.scopes import declared
from apexq.settings.values import Settings
from apexq.storage.run_folder import RunFolder
from apexq_core.errors import InputError

RATE_LINES = 100  # of each run's metrics, for its throughput
IDLE = "n/a"  # stands for a setting that does not apply to a run
NEAR = 0.05  # an evaluation within this share of a count of frames is taken to be at it


@dataclass
class Run:
    name: str
    folder: RunFolder
    settings: Settings  # those that apply
    sized: set[str]  # to the machine

    @classmethod
    def read(cls, path: Path, name: str) -> "Run":
        folder = RunFolder(path)
        values = settings.in_force(settings.validate(folder.settings()))
        sized = {key for key, value in folder.auto().items() if values.get(key) == value} - {
            "replay.capacity"
        }
        run = cls(name, folder, values, sized)
        run.figures  # noqa: B018 - so that what cannot be read shows here
        return run

    @property
    def game(self) -> str:
        return self.settings["env.id"]

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Its row of the table, and its `curve`: the frames, seconds and score of each evaluation."""
        summary, lines = self.folder.summary(), self.folder.metrics.thinned(RATE_LINES)
        scores = [line["evaluation"] for line in lines if "evaluation" in line]
        curve = np.array([[each["frames"], each["seconds"], each["mean"]] for each in scores]).reshape(-1, 3)
        score, status = scores[-1]["mean"] if scores else None, self.folder.status(summary)
        training = [line for line in lines if line["updates_per_second"] and line["loss"] is not None]
        rates = {
            key: median(line[key] for line in training) if training else None
            for key in ("frames_per_second", "updates_per_second", "actor_wait", "learner_wait", "loss")
        }
        return {
            "curve": curve,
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
            runs.append(Run.read(path, name))
        except (InputError, OSError) as error:
            unread[name] = str(error)
        except (LookupError, TypeError, ValueError) as error:
            unread[name] = f"its metrics or summary are not a run's ({error!r})"
    if not runs:
        raise InputError(next(iter(unread.values())))
    _mark_sized(runs)
    return runs, unread


def differing_keys(runs: Sequence[Run]) -> list[str]:
    values: dict[str, set[str]] = {}
    for run in runs:
        for key, value in run.settings.items():
            decays = key == "stop.frames" and run.settings["learner.lr_decay"]
            if decays or not (key in ("seed", "env.id") or declared(key).incidental):
                values.setdefault(key, set()).add(json.dumps(value))
    return [key for key, found in values.items() if len(found) > 1]


def variants(runs: Sequence[Run], keys: Sequence[str]) -> list[list[Run]]:
    """Runs with the same values of `keys`."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(json.dumps([run.settings.get(key, IDLE) for key in keys]), []).append(run)
    return list(groups.values())


def common_frames(groups: Iterable[Sequence[Run]]) -> float | None:
    """Where groups of one game's runs are compared: as far as each group's finished runs have come, but for
    any that are under half as long as is usual there. With none finished, as far as the others have."""
    scored = [
        [
            run.figures
            for run in group
            if run.figures["score"] is not None and run.figures["status"] != "failed"
        ]
        for group in groups
    ]
    finished = [[each for each in group if each["status"] == "finished"] for group in scored]
    reaches = [
        [each["curve"][-1, 0] for each in group] for group in (finished if any(finished) else scored) if group
    ]
    return min(
        (frames for group in reaches for frames in group if frames >= median_low(group) / 2), default=None
    )


def score_at(run: Run, frames: float | None) -> float | str:
    """Its score at that point, or why it has none."""
    at, _, scores = run.figures["curve"].T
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
