"""Whole runs, through the command line as users make them."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

import apexq
from apexq.settings.machine import idle_seconds, this_machine
from apexq.storage.run_folder import RunFolder

Result = dict[str, Any]

NO_EVALUATION = ["eval.time_share=0", "eval.episodes=1", "eval.max_episode_frames=4"]  # next to none
ONE_CORE = ["runtime=serial", "learner.threads=1", "eval.threads=1"]


def command(*words: str | Path) -> tuple[float, str]:
    """Seconds from start to exit, and the output."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "apexq", *words], stdout=subprocess.PIPE, text=True, check=True
    )
    return time.perf_counter() - start, done.stdout


def evaluation_seconds(run: Path, episodes: int) -> float:
    """Of `apexq.evaluate`, in a process that has called it before."""
    apexq.evaluate(run, {"eval.max_episode_frames": 4}, episodes=1, keep=False)
    start = time.perf_counter()
    apexq.evaluate(run, episodes=episodes, keep=False)
    return time.perf_counter() - start


def train(game: str, run: Path, words: Sequence[str]) -> tuple[float, list[Result]]:
    """Of words with the same key, the last wins."""
    unique = {word.partition("=")[0]: word for word in ["log_seconds=1", *words]}
    seconds, _ = command("train", game, "--out", run, *unique.values())
    return seconds, list(RunFolder(run).metrics)


def training_curve(run: Path, points: int = 40) -> list[list[float]]:
    """Frames and the actors' score, each averaged over a stretch of the run."""
    lines = list(RunFolder(run).metrics)
    scored = [[line["frames"], line["train_score"]] for line in lines if line["train_score"] is not None]
    return [part.mean(axis=0).round(2).tolist() for part in np.array_split(scored, min(points, len(scored)))]


def rates(lines: list[Result], settle_seconds: float = 3) -> Result:
    """While training: from a little after the first update to the last line with a new one."""
    first = next(line for line in lines if line["updates"])
    steady = [line for line in lines if line["seconds"] >= first["seconds"] + settle_seconds]
    steady = [line for line in steady if line["updates"] < lines[-1]["updates"]]
    start, end = steady[0], steady[-1]
    seconds = end["seconds"] - start["seconds"]
    return {
        "first_progress_seconds": lines[0]["seconds"],
        **{
            f"{key}_per_second": (end[key] - start[key]) / seconds
            for key in ("env_steps", "frames", "samples")
        },
        **{key: end[key] for key in ("actor_wait", "learner_wait")},
    }


def throughput(run: Path, seconds: float, words: Sequence[str]) -> Result:
    """Pong for `seconds`, start-up included, with next to no evaluation.

    `cores_busy` is the share of this machine's cores in use, over the last third of that time.
    """
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train, "pong", run, [f"stop.minutes={seconds / 60}", *NO_EVALUATION, *words])
        wait([training], seconds * 2 / 3)
        before = idle_seconds()
        wait([training], seconds / 3)
        idle = (idle_seconds() - before) / (seconds / 3) / this_machine().cores
        return rates(training.result()[1], seconds / 6) | {"cores_busy": 1 - idle}


def score(game: str, run: Path, words: Sequence[str], recheck: bool = True) -> Result:
    """Train until a stop setting is met. The recheck plays 30 games that the run has not seen."""
    seconds, lines = train(game, run, words)
    summary = json.loads((run / "summary.json").read_text())
    evaluations = [line["evaluation"] for line in lines if "evaluation" in line]
    result = {
        "seconds": seconds,
        **{key: summary[key] for key in ("stopped_by", "frames", "updates", "eval_score")},
        **rates(lines),
        "curve": [[each["seconds"], each["frames"], round(each["mean"], 2)] for each in evaluations],
    }
    if recheck:
        choice = "best" if summary["stopped_by"] == "score" else "latest"
        result["recheck"] = json.loads(command("eval", run, "--json", "--checkpoint", choice)[1])["mean"]
    return result
