"""`apexq sweep`: keeps as many runs going as fit, each in its own process, and then reports on them."""

import json
import secrets
import time
from collections import Counter, deque
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from apexq.console import say
from apexq.experiments.grid import Cell
from apexq.experiments.launchers import Here, Launcher, Order
from apexq.experiments.progress import PLAN
from apexq.experiments.report import Report
from apexq.monitoring import boards
from apexq.monitoring.terminal import columns
from apexq.runtime.on_ray.session import actor_room, cluster_address, joined
from apexq.settings import values as settings
from apexq.settings.machine import Machine, this_machine, visible_gpus
from apexq.settings.resolve import FileLayer, Resolved, idle_because, resolve
from apexq.settings.scopes import declared
from apexq.storage import fetching
from apexq.storage.files import read_object, write_object
from apexq.storage.lock import FolderLock
from apexq.storage.outputs import output_file
from apexq.storage.run_folder import RunFolder
from apexq.storage.stores import open_store
from apexq.training.interrupts import Interrupts
from apexq.training.launch import COPY_TO
from apexq.training.resuming import already_stopped
from apexq_core.config import Config
from apexq_core.errors import InputError

POLL_SECONDS = 0.2
CORES_FOR_A_GPU_RUN = 8
MOST_PLACINGS = 10  # of a run that keeps being preempted
MOST_QUEUED = 1000  # in Ray's scheduler


class Sweep:
    def __init__(self, folder: Path, cells: list[Cell], shard: tuple[int, int], quiet: bool) -> None:
        index, count = self._shard = shard
        if not 0 <= index < count:
            raise InputError(f"--shard {index}/{count}: I counts from 0, and should be below N")
        self._folder, self._all, self._cells, self._quiet = folder, cells, cells[index::count], quiet
        self._shared = cells[0].file | cells[0].settings  # of the keys that cannot be varied
        self._copies: str | None = self._shared.get(COPY_TO)  # holds a copy of each run
        self._home = str(folder)  # where the runs are read
        self._configs: dict[str, Config] = {}
        self._statuses: dict[str, str] = {}

    def run(
        self, address: str | None, at_once: int | None, spread: bool | None, dry_run: bool
    ) -> list[dict[str, Any]]:
        """Every run's settings are checked before the first starts."""
        if at_once is not None and at_once < 1:
            raise InputError(f"at_once={at_once}: should be 1 or more")
        if (self._folder / "config.yaml").exists():
            raise InputError(f"{self._folder} is a run folder; give the sweep its own")
        if (address := cluster_address(address)) is None and spread:
            raise InputError("--spread needs a cluster: give --address")
        boards.check_redis(self._shared.get("redis_url"))
        plan_id = read_object(self._folder / PLAN).get("id") or secrets.token_hex(8)
        with ExitStack() as stack:
            if address is not None:
                from apexq.experiments import spreading

                stack.enter_context(joined(address))
                spread = spreading.has_further_gpus() if spread is None else spread
            launcher = self._spread(at_once, plan_id, dry_run) if spread else self._here(at_once, address)
            if dry_run:
                self._say(columns(["run", "status"], *map(list, self._statuses.items())))
            else:
                stack.enter_context(closing(self._take_folder(plan_id)))
                self._run_all(launcher, stack.enter_context(Interrupts()))
                self._report()
        return [{"run": f"{self._home}/{name}", "status": status} for name, status in self._statuses.items()]

    def _here(self, at_once: int | None, address: str | None) -> Launcher:
        machine = this_machine()
        gpus = visible_gpus() if machine.gpu_bytes and address is None else []
        room = None if address is None else actor_room(1, 1)
        todo = self._survey(machine := replace(machine, cluster_cores=room, gpus=len(gpus) or 1))
        at_once = _room(todo, machine, at_once)
        self._announce(f"{at_once} at a time" + f" on {len(gpus)} GPUs" * (len(gpus) > 1))
        return Here(self._folder, at_once, gpus, address)

    def _spread(self, at_once: int | None, plan_id: str, dry_run: bool) -> Launcher:
        from apexq.experiments import spreading

        self._home = self._copies = self._copies or str(self._folder.absolute())
        if (none_yet := not spreading.gpus_by_node()) and not dry_run:
            self._say("Waiting for a node with a GPU.")
        todo = self._survey(machine := this_machine() if none_yet and dry_run else spreading.gpu_machine())
        gpus = sum(spreading.gpus_by_node().values()) or 1
        # Runs share a GPU only if there are more of them than GPUs.
        each = max(1, -(-min(len(todo), at_once or len(todo)) // gpus))
        room = _room(todo, machine, at_once and each * machine.gpus)
        each = each if at_once else max(1, min(each, room // machine.gpus))
        self._announce(f"{each} at a time on each of {gpus} GPUs")
        code = {name for config in self._configs.values() for name in config.own_code.values()}
        study = spreading.Study(plan_id, self._home, each, str(Path.cwd()), spreading.own_modules(code))
        return spreading.Spread(study, at_once or MOST_QUEUED)

    def _announce(self, pace: str) -> None:
        todo = sum(status != "finished" for status in self._statuses.values())
        shard = " (shard {}/{})".format(*self._shard) * (self._shard[1] > 1)
        self._say(f"{len(self._cells)} runs{shard} in {self._home}: {todo} to do, {pace}.")

    def _survey(self, machine: Machine) -> list[Cell]:
        """Returns the runs to do: those that have not finished both at home and in their copy."""
        with ExitStack() as stack:
            places = dict.fromkeys(filter(None, [self._home, self._copies]))
            roots = [stack.enter_context(fetching.readable(each, fetching.summaries)) for each in places]
            for cell in self._cells:
                resolved = _resolved(cell, machine)
                found = {_standing(RunFolder(root / cell.name), resolved) for root in roots}
                self._configs[cell.name] = resolved.config
                self._statuses[cell.name] = found.pop() if len(found) == 1 else "begun"
        return [cell for cell in self._cells if self._statuses[cell.name] != "finished"]

    def _take_folder(self, plan_id: str) -> FolderLock:
        index, count = self._shard
        own = self._folder / "logs" / (f".shard-{index}-of-{count}" if count > 1 else "")
        try:
            own.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create {self._folder}: {error.strerror}") from None
        with ExitStack() as stack:
            stack.callback((lock := FolderLock(own)).close)
            plan = {"id": plan_id, "runs": [cell.name for cell in self._all]}
            if self._copies is not None:
                open_store(self._copies).write(PLAN, json.dumps(plan).encode())
            elsewhere = Path(self._home).absolute() != self._folder.absolute()
            write_object(self._folder / PLAN, plan | ({"home": self._home} if elsewhere else {}))
            stack.pop_all()
        return lock

    def _run_all(self, launcher: Launcher, interrupts: Interrupts) -> None:
        waiting = deque(cell for cell in self._cells if self._statuses[cell.name] != "finished")
        running: dict[str, Cell] = {}
        placings, stopped = Counter[str](), False
        try:
            while running or (waiting and not interrupts.received):
                while waiting and len(running) < launcher.slots and not interrupts.received:
                    launcher.start(self._order(cell := waiting.popleft()))
                    running[cell.name] = cell
                    placings[cell.name] += 1
                time.sleep(POLL_SECONDS)
                if interrupts.received and not stopped:
                    launcher.stop()
                    stopped = True
                for name, code in launcher.ended().items():
                    cell, by_signal = running.pop(name), not 0 <= code <= 128
                    if by_signal and not interrupts.received and placings[name] < MOST_PLACINGS:
                        self._say(f"{name} was preempted; placing it again")
                        waiting.appendleft(cell)
                    else:
                        self._note_end(name, code, bool(interrupts.received))
        finally:
            launcher.stop()

    def _order(self, cell: Cell) -> Order:
        config = self._configs[cell.name]
        chosen = {
            key: value for key, value in (cell.file | cell.settings).items() if not idle_because(key, config)
        }
        # A command line would show its password.
        environ = {"APEXQ_REDIS_URL": url} if (url := chosen.pop("redis_url", None)) else {}
        if self._statuses[cell.name] == "begun":
            chosen |= {key: value for key, value in settings.of(config).items() if key.startswith("stop.")}
            # What the sweep names needs no trust, and what only the folder names is not called.
            chosen |= {**config.own_code, "redis_url": None, COPY_TO: None}
        if self._copies is not None:
            chosen[COPY_TO] = f"{self._copies}/{cell.name}"
        words = [chosen.pop("env.id"), "--preset", cell.preset]
        words += [f"{key}={json.dumps(value, default=str)}" for key, value in chosen.items()]
        return Order(cell.name, words, environ, self._log(cell.name))

    def _note_end(self, name: str, code: int, interrupted: bool) -> None:
        self._statuses[name] = status = (
            "finished" if code == 0 else "interrupted" if interrupted else "failed"
        )
        score = RunFolder(Path(self._home, name)).summary().get("eval_score")
        done = sum(each not in ("waiting", "begun") for each in self._statuses.values())
        detail = "" if score is None else f", score {score:,.1f}"
        if status == "failed":
            detail = f"; see {self._log(name)}"
        self._say(f"[{done}/{len(self._cells)}] {name} {status}{detail}")

    def _report(self) -> None:
        """Of all shards, as far as they have come."""
        with fetching.readable(self._home, fetching.records) as home:
            if not (runs := [path for cell in self._all if RunFolder(path := home / cell.name).holds_a_run]):
                return
            report = Report(runs)
        for name in ("report.html", "results.csv"):
            with output_file(self._folder / name, Path(name).suffix) as path:
                report.write(path)
            self._say(f"Wrote {self._folder / name}")
        if ranking := report.ranking():
            self._say(ranking)

    def _log(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def _say(self, text: str) -> None:
        if not self._quiet:
            say(text)


def _standing(folder: RunFolder, resolved: Resolved) -> str:
    """Raises InputError if the settings are not those that the folder began with."""
    if not folder.holds_a_run:
        return "waiting"
    saved = settings.of(settings.validate(folder.settings()))
    free = {*resolved.auto, *folder.auto(), "redis_url"}
    for key, value in settings.in_force(resolved.config).items():
        if value != saved.get(key) and key not in free and not declared(key).incidental:
            raise InputError(f"{folder.path} has {key}={saved.get(key)}, not {value}; use another --out")
    return "finished" if already_stopped(resolved.config, None, folder.summary()) else "begun"


def _resolved(cell: Cell, machine: Machine) -> Resolved:
    return resolve(cell.preset, [FileLayer(cell.file), cell.settings], machine)


def _room(cells: list[Cell], machine: Machine, wanted: int | None) -> int:
    """How many to run at once. Small runs side by side use cores better than one large run does."""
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
        enough = count <= machine.gpus or part.cores >= CORES_FOR_A_GPU_RUN
    else:
        enough = config.learner.threads + actor_cores <= part.cores
    return enough and config.replay.capacity == alone.replay.capacity
