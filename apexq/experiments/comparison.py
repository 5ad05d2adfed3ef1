"""Reads runs, and groups those that differ only in their seed or game."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from apexq.environments.names import human_normalized
from apexq.monitoring.terminal import bottleneck
from apexq.settings import values as settings
from apexq.settings.values import Settings
from apexq.storage.run_folder import RunFolder
from apexq_core.errors import InputError

RATE_LINES = 100  # of each run's metrics, for its throughput
IDLE = "n/a"  # stands for a setting that does not apply to a run
# These do not change what is learned.
INCIDENTAL = (
    "seed",
    "env.id",
    "redis_url",
    "wandb_project",
    "dashboard",
    "log_seconds",
    "checkpoint.",
    "recovery.",
)


@dataclass
class Run:
    name: str
    folder: RunFolder
    settings: Settings  # with "auto" for what was sized to the machine

    @classmethod
    def read(cls, path: Path, name: str) -> "Run":
        folder = RunFolder(path)
        values = dict.fromkeys(settings.KEYS, IDLE) | settings.in_force(settings.validate(folder.settings()))
        sized = {key for key, value in folder.auto().items() if values.get(key) == value} - {
            "replay.capacity"
        }
        return cls(name, folder, values | dict.fromkeys(sized, "auto"))

    @property
    def game(self) -> str:
        return self.settings["env.id"]

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Its row of the table, and its `curve`: the frames, seconds and score of each evaluation."""
        summary, lines = self.folder.summary(), self.folder.thinned_metrics(RATE_LINES)
        scores = [line["evaluation"] for line in lines if "evaluation" in line]
        curve = np.array([[each["frames"], each["seconds"], each["mean"]] for each in scores]).reshape(-1, 3)
        score, status = scores[-1]["mean"] if scores else None, summary.get("status", "starting")
        if self.folder.in_use():
            status = "running"
        elif status in ("running", "starting"):
            status = "lost"
        training = [line for line in lines if line["updates_per_second"] and line["loss"] is not None]
        rates = {
            key: median(line[key] for line in training) if training else None
            for key in ("frames_per_second", "updates_per_second", "actor_wait", "learner_wait", "loss")
        }
        return {
            "curve": curve,
            "status": status,
            "score": score,
            "human_normalized": None if score is None else human_normalized(self.game, score),
            "best_score": (summary.get("best_evaluation") or {}).get("mean"),
            **{key: summary.get(key) for key in ("frames", "seconds", "updates", "restarts")},
            **{key: value for key, value in rates.items() if key != "loss"},
            "bottleneck": bottleneck(rates),
        }


def find_runs(places: Sequence[str | os.PathLike[str]]) -> list[Run]:
    """Each is named by its path below the folder that holds them all."""
    paths: dict[Path, None] = {}
    for place in places:
        found = list(_run_folders(Path(place).expanduser().resolve()))
        if not found and not (len(places) > 1 and Path(place).exists()):  # `runs/*` also matches files
            raise InputError(f"{place} is not a run folder, and holds none")
        paths |= dict.fromkeys(found)
    if not paths:
        raise InputError("none of those is a run folder")
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return [Run.read(path, str(path.relative_to(root))) for path in paths]


def differing_keys(runs: Sequence[Run]) -> list[str]:
    keys = [key for key in settings.KEYS if not key.startswith(INCIDENTAL)]
    return [
        key for key in keys if len({json.dumps(run.settings[key]) for run in runs} - {json.dumps(IDLE)}) > 1
    ]


def variants(runs: Sequence[Run], keys: Sequence[str]) -> list[list[Run]]:
    """Runs with the same values of `keys`."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(json.dumps([run.settings[key] for key in keys]), []).append(run)
    return list(groups.values())


def _run_folders(path: Path) -> Iterable[Path]:
    for folder, children, files in os.walk(path):
        if "config.yaml" in files and ("checkpoints" in children or "metrics.jsonl" in files):
            children.clear()
            yield Path(folder)
        children[:] = sorted(name for name in children if not name.startswith("."))
