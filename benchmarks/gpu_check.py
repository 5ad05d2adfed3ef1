"""All that a short loan of a GPU should show, the most important first."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from benchmarks.results import Results

SHORTEST_SECONDS = 30  # no step can end in less


def steps(results: Results, device: str) -> list[tuple[str, float, list[str]]]:
    """Each one's name, the most seconds that it may take, and its arguments to Python."""
    part = ["-m", "benchmarks", "--out", str(results.out)]
    tests = [
        "tests/learner/test_cuda.py",
        "tests/learner/test_learner.py",
        "tests/learner/test_switches.py",
        "tests/learner/test_windows.py",
        "tests/apexq_core/test_pixels.py",
        "tests/apexq/training/test_resume.py",
    ]
    return [
        ("tests", 150, ["-m", "pytest", "-m", "gpu", "-v", "-rP", "--tb=short", *tests]),
        ("frames a second", 70, [*part, "system", "--seconds", "35"]),
        ("Pong to 18", 125, [*part, "pong", "--seed", "101", "--minutes", "1.5", "--no-recheck"]),
        ("the learner", 100, [*part, "learner", "--seconds", "30", "--device", device, "--no-peer"]),
        (
            "the apex preset",
            130,
            [*part, "pong", "--seed", "101", "--minutes", "1.5", "--no-recheck", "--", "--preset", "apex"],
        ),
    ]


def check(results: Results, device: str, seconds: float) -> bool:
    """A step that fails or runs out of time does not stop the others. Returns whether none failed."""
    deadline, outcomes = time.monotonic() + seconds, []
    for name, limit, arguments in steps(results, device):
        start, log = time.monotonic(), results.out / f"{name.replace(' ', '-')}.log"
        outcome = "no time left"
        if deadline - start > SHORTEST_SECONDS:
            with log.open("wb") as file:
                process = subprocess.Popen(
                    [sys.executable, "-u", *arguments], stdout=file, stderr=file, start_new_session=True
                )
            outcome = _await(process, min(limit, deadline - start))
        results.add("gpu_check", step=name, outcome=outcome, seconds=time.monotonic() - start, log=str(log))
        outcomes.append(outcome)
    return set(outcomes) <= {"done", "no time left"}


def _await(process: subprocess.Popen[bytes], seconds: float) -> str:
    try:
        return "failed" if process.wait(seconds) else "done"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
