"""Has Ray place a sweep's runs, each whole, on the GPUs of a cluster.

A run trains on its node's disk, and its `checkpoint.copy_to` is where the sweep finds it. So any other node
can take it up.
"""

import math
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from apexq.environments.user_code import Shipment, imported
from apexq.experiments.launchers import Order, command
from apexq.experiments.progress import PLAN
from apexq.monitoring.dashboard import WATCHED
from apexq.settings.machine import Machine, shares, this_machine
from apexq.storage.run_folder import RunFolder
from apexq.storage.stores import Folder, open_store
from apexq_core.errors import InputError

LOST = -1
LOG_BYTES = 2**20  # of a run's output come back


class Study(NamedTuple):
    """What every node needs to know."""

    id: str
    home: str  # holds the plan and the runs' copies
    runs_per_gpu: int
    working_folder: str
    modules: dict[str, bytes]  # of the user's own, by their paths below that


def gpus_by_node() -> dict[str, int]:
    found = {node["NodeID"]: int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]}
    return {node: gpus for node, gpus in found.items() if gpus}


def has_further_gpus() -> bool:
    return gpus_by_node() not in ({}, {ray.get_runtime_context().get_node_id(): 1})


def gpu_machine() -> Machine:
    """One of the nodes with a GPU. If there is none yet, this asks the autoscaler for one, and waits."""
    nodes = [NodeAffinitySchedulingStrategy(node, soft=False) for node in gpus_by_node()]
    place: Any = {"scheduling_strategy": nodes[0]} if nodes else {"num_gpus": 0.01}
    return ray.get(ray.remote(_node).options(num_cpus=0, **place).remote())


def own_modules(names: set[str]) -> dict[str, bytes]:
    """Of these `module:function`, and what they import from the working folder."""
    for name in names:
        imported(name.partition(":")[0])
    sources = Shipment.of(None).sources.values()  # type: ignore[arg-type]
    return {str(Path(file).relative_to(Path.cwd())): source for file, source in sources}


class Spread:
    """Orders that wait for a GPU are what makes an autoscaler add nodes."""

    def __init__(self, study: Study, slots: int) -> None:
        self.slots, self._study = slots, study
        share = math.floor(10_000 / study.runs_per_gpu) / 10_000
        self._placer = ray.remote(_Runner).options(
            num_cpus=0, num_gpus=share, max_concurrency=3, scheduling_strategy="SPREAD"
        )
        self._running: dict[Any, tuple[Order, Any]] = {}  # by the answer that it waits for
        self._unplaced: dict[Any, Any] = {}

    def start(self, order: Order) -> None:
        runner: Any = self._placer.remote(self._study)
        self._running[answer := runner.run.remote(order)] = order, runner
        self._unplaced[answer] = runner.is_up.remote()

    def ended(self) -> dict[str, int]:
        """Raises InputError if a node cannot reach the sweep."""
        codes = {}
        for answer in ray.wait(list(self._running), num_returns=len(self._running), timeout=0)[0]:
            order, runner = self._running.pop(answer)
            del self._unplaced[answer]
            try:
                codes[order.name], output = ray.get(answer)
            except RayError as error:
                if isinstance(error, RayTaskError) and isinstance(error.cause, InputError):
                    raise error.cause from None
                codes[order.name], output = LOST, f"{error}\n".encode()
            ray.kill(runner)
            with order.log.open("ab") as log:
                log.write(output)
        return codes

    def stop(self) -> None:
        for answer, (_, runner) in self._running.items():
            if ray.wait([self._unplaced[answer]], timeout=0)[0]:
                runner.stop.remote()
            else:
                ray.kill(runner)


class _Runner:
    def __init__(self, study: Study) -> None:
        self._study, self._stopped = study, threading.Event()

    def is_up(self) -> None:
        pass

    def stop(self) -> None:
        self._stopped.set()

    def run(self, order: Order) -> tuple[int, bytes]:
        """Returns the exit code and the output."""
        study, home = self._study, open_store(self._study.home)
        if isinstance(home, Folder) and not Path(home.place, PLAN).exists():
            raise InputError(
                f"{ray.util.get_node_ip_address()} does not see {home.place}; "
                "use a disk that all nodes share, or a bucket: checkpoint.copy_to=s3://BUCKET/SWEEP"
            )
        scratch = Path(tempfile.gettempdir(), f"apexq-sweep-{study.id}", order.name)
        scratch.mkdir(0o700, parents=True, exist_ok=True)
        for name, source in study.modules.items():
            (path := scratch / "modules" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source)
        with tempfile.TemporaryFile(dir=scratch) as log:
            code = self._train(order, scratch, log)
            log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_BYTES))
            output = log.read()
        with suppress(InputError, FileNotFoundError):
            ours = RunFolder(scratch / order.name).path / "summary.json"
            if home.read(f"{order.name}/summary.json") == ours.read_bytes():
                shutil.rmtree(scratch)
                return code, output
        return code or LOST, output  # the copy is behind, so the node keeps what it has

    def _train(self, order: Order, scratch: Path, log: Any) -> int:
        study, gpus = self._study, _node().gpus
        # The run starts a Ray of its own, and the head's Redis and page are not on this node.
        environ = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("RAY_AUTH", "RAY_TMPDIR"))
            or not name.startswith(("RAY_", "APEXQ_REDIS_URL", WATCHED))
        }
        environ |= order.environ | shares(gpus * study.runs_per_gpu, gpus)
        path = [str(scratch / "modules"), environ.get("PYTHONPATH")]
        # It ends with this process, as its place is then given to another.
        bound = ["setpriv", "--pdeathsig", "KILL", "env", "--default-signal"]
        process = subprocess.Popen(
            [*bound, *command(order, scratch / order.name)],
            cwd=study.working_folder if Path(study.working_folder).is_dir() else scratch,
            env=environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        while process.poll() is None and not self._stopped.wait(0.2):
            pass
        process.terminate()
        return process.wait()


def _node() -> Machine:
    return replace(this_machine(), gpus=gpus_by_node()[ray.get_runtime_context().get_node_id()])
