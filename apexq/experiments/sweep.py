"""`apexq sweep`: keeps as many runs going as fit, each in its own process, and then reports on them."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from apexq.console import say
from apexq.experiments.grid import Cell
from apexq.experiments.report import Report
from apexq.monitoring import boards
from apexq.runtime.on_ray.session import actor_room, cluster_address, joined
from apexq.settings import values as settings
from apexq.settings.machine import SHARE_VARIABLE, Machine, this_machine
from apexq.settings.resolve import FileLayer, Resolved, idle_because, resolve
from apexq.settings.scopes import declared
from apexq.storage.lock import FolderLock
from apexq.storage.outputs import output_file
from apexq.storage.run_folder import RunFolder
from apexq.training.interrupts import Interrupts
from apexq.training.resuming import already_stopped
from apexq_core.errors import InputError

POLL_SECONDS = 0.2
CORES_FOR_A_GPU_RUN = 8


class Sweep:
    def __init__(self, folder: Path, cells: list[Cell], address: str | None, quiet: bool) -> None:
        self._folder, self._cells, self._address, self._quiet = folder, cells, cluster_address(address), quiet
        self._statuses: dict[str, str] = {}

    def run(self, at_once: int | None) -> list[dict[str, Any]]:
        """Every run's settings are checked before the first starts."""
        machine = this_machine()
        if self._address is not None:
            with joined(self._address):
                machine = replace(machine, cluster_cores=actor_room(1, 1))
        todo = [cell for cell in self._cells if not self._is_done(cell, machine)]
        self._statuses = {cell.name: "finished" for cell in self._cells}
        at_once = _room(todo, machine, at_once)
        boards.check_redis((self._cells[0].file | self._cells[0].settings).get("redis_url"))
        if (self._folder / "config.yaml").exists():
            raise InputError(f"{self._folder} is a run folder; give the sweep its own")
        try:
            (self._folder / "logs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create {self._folder}: {error.strerror}") from None
        with closing(FolderLock(self._folder / "logs")), Interrupts() as interrupts:
            self._say(f"{len(self._cells)} runs in {self._folder}: {len(todo)} to do, {at_once} at a time.")
            self._run_all(deque(todo), at_once, interrupts)
            self._report()
        return [
            {"run": str(self._folder / name), "status": status} for name, status in self._statuses.items()
        ]

    def _is_done(self, cell: Cell, machine: Machine) -> bool:
        """Raises InputError if its settings cannot work, or are not those that its folder began with."""
        config, auto = _resolved(cell, machine)
        folder = RunFolder(self._folder / cell.name)
        if not (folder.path / "config.yaml").exists():
            return False
        saved, free = settings.of(settings.validate(folder.settings())), {*auto, *folder.auto(), "redis_url"}
        for key, value in settings.in_force(config).items():
            if value != saved.get(key) and key not in free and not declared(key).incidental:
                raise InputError(f"{folder.path} has {key}={saved.get(key)}, not {value}; use another --out")
        return already_stopped(config, None, folder.summary()) is not None

    def _run_all(self, waiting: deque[Cell], at_once: int, interrupts: Interrupts) -> None:
        running: dict[str, subprocess.Popen[bytes]] = {}
        self._statuses |= {cell.name: "waiting" for cell in waiting}
        try:
            while running or (waiting and not interrupts.received):
                while waiting and len(running) < at_once and not interrupts.received:
                    cell = waiting.popleft()
                    running[cell.name] = self._start(cell, at_once)
                time.sleep(POLL_SECONDS)
                if interrupts.received:
                    for process in running.values():
                        process.terminate()
                    for process in running.values():
                        process.wait()
                for name in [name for name, process in running.items() if process.poll() is not None]:
                    self._note_end(name, running.pop(name).returncode, bool(interrupts.received))
        finally:
            for process in running.values():
                process.terminate()

    def _start(self, cell: Cell, at_once: int) -> subprocess.Popen[bytes]:
        path, config = (
            (self._folder / cell.name).absolute(),
            _resolved(cell, replace(this_machine(), cluster_cores=1)).config,
        )
        chosen = {
            key: value for key, value in (cell.file | cell.settings).items() if not idle_because(key, config)
        }
        environ = os.environ | {SHARE_VARIABLE: str(at_once)}
        if url := chosen.pop("redis_url", None):  # a command line would show its password
            environ["APEXQ_REDIS_URL"] = url
        if (path / "config.yaml").exists():
            chosen |= {key: value for key, value in settings.of(config).items() if key.startswith("stop.")}
            # What the sweep names needs no trust, and what only the folder names is not called.
            chosen |= {**config.own_code, "redis_url": None}
            words = ["resume", str(path)]
        else:
            words = ["train", chosen.pop("env.id"), "--preset", cell.preset, "--out", str(path)]
        words += [f"{key}={json.dumps(value, default=str)}" for key, value in chosen.items()]
        words += (
            [] if self._address is None or chosen.get("runtime") == "serial" else ["--address", self._address]
        )
        with self._log(cell.name).open("ab") as log:
            # In its own session, so that a Ctrl-C reaches it once, through the sweep.
            return subprocess.Popen(
                [sys.executable, "-m", "apexq", *words],
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _note_end(self, name: str, code: int, interrupted: bool) -> None:
        self._statuses[name] = status = (
            "finished" if code == 0 else "interrupted" if interrupted else "failed"
        )
        score = RunFolder(self._folder / name).summary().get("eval_score")
        done = sum(each != "waiting" for each in self._statuses.values())
        detail = "" if score is None else f", score {score:,.1f}"
        if status == "failed":
            detail = f"; see {self._log(name)}"
        self._say(f"[{done}/{len(self._cells)}] {name} {status}{detail}")

    def _report(self) -> None:
        runs = [path for cell in self._cells if ((path := self._folder / cell.name) / "config.yaml").exists()]
        if not runs:
            return
        report = Report(runs)
        for name in ("report.html", "results.csv"):
            with output_file(self._folder / name, Path(name).suffix) as path:
                report.write(path)
            self._say(f"Wrote {self._folder / name}")

    def _log(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def _say(self, text: str) -> None:
        if not self._quiet:
            say(text)


def _resolved(cell: Cell, machine: Machine) -> Resolved:
    return resolve(cell.preset, [FileLayer(cell.file), cell.settings], machine)


def _room(cells: list[Cell], machine: Machine, wanted: int | None) -> int:
    """How many to run at once. Small runs side by side use cores better than one large run does."""
    if wanted is not None and wanted < 1:
        raise InputError(f"at_once={wanted}: should be 1 or more")
    kinds = {
        json.dumps([cell.preset, cell.settings | {"seed": 0}], default=str): cell for cell in cells
    }.values()
    if wanted is not None:
        count = max(1, min(wanted, len(cells)))
        for cell in kinds:
            _resolved(cell, machine.part(count))
        return count
    count = max(1, min(len(cells), machine.cores))
    for cell in kinds:
        while count > 1 and not _fits(cell, machine, count):
            count -= 1
    return count


def _fits(cell: Cell, machine: Machine, count: int) -> bool:
    """With a core for each busy thread, and the replay that the run would have alone."""
    part = machine.part(count)
    try:
        config, alone = _resolved(cell, part).config, _resolved(cell, machine).config
    except InputError:
        return False
    actor_cores = 0 if config.runtime == "serial" else config.actors.count * config.actors.threads
    if part.cluster_cores is not None:
        enough = actor_cores <= part.cluster_cores and part.cores >= 2
    elif config.learner.device == "cuda":
        enough = part.cores >= CORES_FOR_A_GPU_RUN
    else:
        enough = config.learner.threads + actor_cores <= part.cores
    return enough and config.replay.capacity == alone.replay.capacity
