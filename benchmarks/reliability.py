"""Long runs, through the command line: one under random kills, one left alone."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import psutil

import apexq
from apexq.storage.run_folder import RunFolder
from benchmarks.runs import Result, command

ROLES = ("Actor", "Replay", "Learner", "Evaluator")


def launch(*words: str | Path) -> psutil.Popen:
    return psutil.Popen([sys.executable, "-m", "apexq", *map(str, words)], stdout=subprocess.DEVNULL)


def role_processes(driver: psutil.Process) -> dict[str, psutil.Process]:
    """One for each role that is up, among the driver's descendants."""
    found: dict[str, psutil.Process] = {}
    for process in driver.children(recursive=True):
        with suppress(psutil.Error):
            title = "".join(process.cmdline())
            found |= {role: process for role in ROLES if title.startswith(f"ray::{role}Host")}
    return found


def _until(driver: psutil.Popen, run: Path, condition: Callable[[Result], object]) -> Result:
    while driver.poll() is None:
        with suppress(apexq.InputError):
            if (now := apexq.status(run))["status"] == "running" and condition(now):
                return now
        time.sleep(0.25)
    raise RuntimeError(f"the run ended early, with exit code {driver.returncode}")


def chaos(run: Path, minutes: float, kills: int, words: Sequence[str]) -> Result:
    """Each kill comes at a random time, once the last is mended. A fifth freeze a role and leave it so."""
    rng, seconds_to_mend = random.Random(0), defaultdict(list)
    driver = launch("train", "pong", "--out", run, f"stop.minutes={minutes}", *words)
    try:
        _until(driver, run, lambda now: now["eval_score"] is not None)
        for done in range(kills):
            now = _until(driver, run, bool)
            spare = minutes * 60 - now["seconds"] - 60 - 20 * (kills - done)
            time.sleep(rng.uniform(0, 2 * max(0, spare) / (kills - done + 1)))
            targets = role_processes(driver) | {"Driver": driver}
            role = rng.choice(sorted(targets))
            frozen = role != "Driver" and rng.random() < 0.2
            restarts, start = _until(driver, run, bool)["restarts"], time.monotonic()
            targets[role].send_signal(signal.SIGSTOP if frozen else signal.SIGKILL)
            if role == "Driver":
                driver.wait()
                driver, restarts = launch("resume", run), -1
            _mended(driver, run, restarts)
            seconds_to_mend[f"{role} {'frozen' if frozen else 'killed'}"].append(
                round(time.monotonic() - start, 1)
            )
        driver.wait()
    finally:
        with suppress(psutil.NoSuchProcess):
            driver.terminate()
    folder = RunFolder(run)
    scores = [line["evaluation"] for line in list(folder.metrics) if "evaluation" in line]
    return {
        **{key: folder.summary()[key] for key in ("status", "seconds", "frames", "restarts", "eval_score")},
        "first_18_seconds": next((score["seconds"] for score in scores if score["mean"] >= 18), None),
        "recheck": json.loads(command("eval", run, "--json", "--checkpoint", "latest")[1])["mean"],
        "seconds_to_mend": dict(sorted(seconds_to_mend.items())),
    }


def _mended(driver: psutil.Popen, run: Path, restarts: int) -> None:
    """Until the failure is seen, every actor plays, and both frames and updates have moved again."""
    _until(driver, run, lambda now: now["restarts"] > restarts)
    seen = _until(driver, run, lambda now: now["actors"] == now["actors_wanted"])
    _until(driver, run, lambda now: now["updates"] > seen["updates"] and now["frames"] > seen["frames"])


def _probe_seconds(learner: psutil.Process) -> float:
    """Processor time of a small convolution, on the core of the process's busiest thread."""
    import torch

    from apexq_core.device import compute_dtype

    torch.set_num_threads(1)
    pixels, weights = (
        torch.ones(n, 64, side, side).to(compute_dtype("cpu", "mixed")) for n, side in ((32, 21), (16, 2))
    )
    pixels = pixels.contiguous(memory_format=torch.channels_last)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(
        0, {psutil.Process(max(learner.threads(), key=lambda each: each.user_time).id).cpu_num()}
    )
    torch.conv2d(pixels, weights)
    start = time.thread_time()
    for _ in range(4):
        torch.conv2d(pixels, weights)
    seconds = time.thread_time() - start
    os.sched_setaffinity(0, cores)
    return seconds


def soak(run: Path, capacity: int, turnovers: int, words: Sequence[str]) -> Result:
    """The rate and the memory of all processes, over each turnover after the replay first fills.

    A shared machine's speed drifts, so a fixed piece of work is timed on the learner's core as well.
    """
    frames = 4 * capacity * (turnovers + 2)
    driver = launch(
        "train", "pong", "--out", run, f"replay.capacity={capacity}", f"stop.frames={frames}", *words
    )
    marks, memory, probes = [], [], []
    try:
        for turnover in range(1, turnovers + 2):
            samples, probed = [], []
            while (now := _until(driver, run, bool))["env_steps"] < turnover * capacity:
                with suppress(psutil.NoSuchProcess):
                    family = [driver, *driver.children(recursive=True)]
                    samples.append(sum(each.memory_full_info().pss for each in family))
                    learner = role_processes(driver)["Learner"]
                for _ in range(8):
                    probed.append(_probe_seconds(learner))
                    time.sleep(0.25)
            marks.append(now)
            probes.append(fmean(probed))
            memory.append(round(fmean(samples) / 1e6))
    finally:
        driver.terminate()
        driver.wait()
    return {
        "updates_per_second": [
            round((end["updates"] - start["updates"]) / (end["seconds"] - start["seconds"]), 1)
            for start, end in pairwise(marks)
        ],
        "probe_milliseconds": [round(1000 * seconds, 3) for seconds in probes[1:]],
        "megabytes": memory[1:],
        "replay_megabytes": [round(mark["replay_bytes"] / 1e6, 1) for mark in marks[1:]],
        "checkpoint_megabytes": round(sum(path.stat().st_size for path in run.rglob("*.safetensors")) / 1e6),
    }
