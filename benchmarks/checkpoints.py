"""Checkpoints of a full replay, and runs that resume from them."""

import time
from contextlib import closing
from itertools import cycle
from pathlib import Path

from apexq.environments.tasks import make_task
from apexq.runtime.keeper import Keeper
from apexq.runtime.system import Sources
from apexq.settings.machine import this_machine
from apexq.settings.resolve import resolve
from apexq.storage.records import Totals
from apexq.storage.run_folder import RunFolder
from benchmarks import replay, runs
from benchmarks.timing import Stopwatch
from learner.q_learning.learner import QLearner
from replay_server.server import ReplayServer

NEW_TRANSITIONS = 100_000  # about a minute's on two cores


def save_and_restore(run: Path, preset: str, capacity: int) -> runs.Result:
    """Leaves a run folder with a full replay of Space Invaders. Training pauses only in the sources."""
    resolved = resolve(preset, [{"env.id": "space_invaders", "replay.capacity": capacity}], this_machine())
    config, timed = resolved.config, Stopwatch()
    recording = replay.random_play(config, 20_000)
    server, learner = replay.filled(config, recording, capacity), QLearner(config, make_task(config).spec)

    with closing(RunFolder.create(run, *resolved)) as folder, closing(Keeper(config, folder)) as keeper:
        figures: runs.Result = {}
        arrivals, sources = (
            cycle(recording),
            Sources(timed(learner.state), timed(server.cut), timed(server.page)),
        )
        for name in ("whole", "next"):
            timed.seconds, start = 0.0, time.perf_counter()
            keeper.save(sources, lambda _: Totals()).result()
            figures |= {
                f"{name}_seconds": time.perf_counter() - start,
                f"{name}_pause_seconds": timed.seconds,
            }
            while server.inserted < capacity + NEW_TRANSITIONS:
                server.insert(next(arrivals))
        start = time.perf_counter()
        keeper.restore_replay(ReplayServer(config).restore).result()
        figures["restore_seconds"] = time.perf_counter() - start
    return figures | {"megabytes": sum(path.stat().st_size for path in run.rglob("*.safetensors")) / 1e6}


def resumed_rates(run: Path, seconds: float) -> runs.Result:
    runs.command("resume", run, f"stop.minutes={seconds / 60}", "log_seconds=1", *runs.NO_EVALUATION)
    folder = RunFolder(run)
    lines = list(folder.metrics)
    return runs.rates(lines) | {
        "first_update_seconds": next(line["seconds"] for line in lines if line["updates"]),
        "decode": folder.settings()["learner.decode"],
        "bytes_per_transition": lines[-1]["replay_bytes"] / lines[-1]["replay_size"],
    }
