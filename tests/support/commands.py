"""The `apexq` command, run as users run it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

APEXQ = [sys.executable, "-m", "apexq"]


SMALL = [
    "actors.envs=4",
    "replay.warmup=200",
    "replay.capacity=5000",
    "eval.max_episode_frames=400",
    "log_seconds=0.5",
]


def apexq(*words, cwd):
    return subprocess.run([*APEXQ, *words], cwd=cwd, capture_output=True, text=True)


def metrics(run):
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def wait_for(process, run, condition):
    while not any(condition(line) for line in metrics(run)):
        assert process.poll() is None
        time.sleep(0.2)


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.name())
    return found


def without_privileges():
    """The start of a command to which files' permissions apply, also for root."""
    return ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
