"""Run folders with made-up metrics, at the size of real ones."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import apexq
from apexq.environments.names import atari57
from apexq.monitoring.metrics import Meter
from apexq.runtime.system import Snapshot
from apexq.settings import values as settings
from apexq.storage.records import Score, Totals
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from apexq_core.messages import Version, Weights
from benchmarks.runs import command

FRAMES = 200_000_000


def made_up_run(path: Path, config: Config, lines: int, final_score: float) -> None:
    """Every fourth line, and the last, has an evaluation. The scores rise with noise."""
    rng, texts = np.random.default_rng(config.seed), []
    base: dict[str, Any] = {
        key: value or rng.random() for key, value in Meter(Config()).line(Totals(), Snapshot()).items()
    }
    for at in range(1, lines + 1):
        line: dict[str, Any] = base | {
            "seconds": 5.0 * at,
            "frames": FRAMES * at // lines,
            "actor_wait": 0.3,
            "learner_wait": 0,
            "loss": rng.uniform(0.8, 1) / (1 + 9 * at / lines),
            "mean_q": rng.uniform(0.9, 1) * at / lines,
            "learning_rate": config.learner.lr * (1 - 0.7 * at / lines),
        }
        if (left := lines - at) % 4 == 0:
            mean = final_score - abs(final_score) * left / lines * rng.uniform(0.5, 1)
            line["evaluation"] = Score(mean, [mean] * 5, at, int(line["frames"]), line["seconds"])._asdict()
        texts.append(json.dumps(line) + "\n")
    with closing(RunFolder.create(path, config)) as folder:
        (path / "metrics.jsonl").write_text("".join(texts))
        best = Score(**line["evaluation"])
        folder.checkpoints.save_best(Weights(Version(0, best.updates), {}), best, settings.of(config))
        folder.write_summary(line | {"status": "finished", "best_evaluation": line["evaluation"]})


def report_seconds(folder: Path, lines: int) -> dict[str, float]:
    """For 57 games × 5 seeds."""
    for game in atari57():
        config = apexq.config(game)
        for seed in range(5):
            made_up_run(
                folder / f"{game}-{seed}", config.model_copy(update={"seed": seed}), lines, 1000 + seed
            )
    before = sum(os.times()[2:4])
    seconds, _ = command("report", folder, "--out", folder / "report.html")
    return {
        "seconds": seconds,
        "cpu_seconds": sum(os.times()[2:4]) - before,
        "metrics_megabytes": sum(path.stat().st_size for path in folder.glob("*/metrics.jsonl")) / 1e6,
        "page_megabytes": (folder / "report.html").stat().st_size / 1e6,
    }
