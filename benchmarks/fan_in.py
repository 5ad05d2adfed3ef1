"""The real replay server, learner and driver, fed recorded chunks as many actors would feed them.

One process stands in for all actors. For each it keeps one insert in flight and answers the driver's polls.
"""

import asyncio
import os
import threading
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import psutil

import apexq
from apexq.environments.tasks import make_task
from apexq.runtime.on_ray.session import LOCAL, ray_session
from apexq.runtime.weights import NOTHING, held_after, publish_seconds
from apexq.settings.machine import Machine, this_machine
from apexq.settings.resolve import resolve
from apexq.storage.run_folder import RunFolder
from apexq.training import driver
from apexq_core.chunk import Chunks
from apexq_core.messages import ActorStats
from benchmarks import replay, runs
from benchmarks.reliability import role_processes

SETTLE_SECONDS = 12


class Feeder:
    def __init__(self, recording: list[Chunks], fetch_seconds: float) -> None:
        self._fetch_seconds, self._peers = fetch_seconds, dict[str, Any]()
        self._recording, self._connected = cycle(recording), asyncio.Event()
        self._steps: dict[int, int] = {}

    async def run(self, index: int) -> None:
        await self._connected.wait()
        held, next_fetch = NOTHING, 0.0
        for chunks in self._recording:
            await self._peers["replay"].insert.remote(chunks, index, held[0])
            if time.monotonic() >= next_fetch:
                held = held_after(held, await self._peers["weights"].newer.remote(held))
                next_fetch = time.monotonic() + self._fetch_seconds
            self._steps[index] = self._steps.get(index, 0) + chunks.transitions

    async def connect(self, index: int, name: str, host: Any) -> None:
        self._peers[name] = host
        if len(self._peers) == 2:
            self._connected.set()

    async def close(self, index: int) -> None:
        pass

    async def status(self, index: int) -> Any:
        from apexq.runtime.on_ray.server_hosts import Status

        return Status(ActorStats(self._steps.get(index, 0)))


def inserts(run: Path, actors: int, seconds: float) -> runs.Result:
    """Transitions a second at full speed, and the cores that each part spends on them.

    Chunks are sized for the paper's capacity. The learner mirrors them, and seldom trains.
    """
    changes: dict[str, Any] = {
        "env.id": "space_invaders",
        "actors.count": actors,
        "replay.capacity": 2_000_000,
    }
    changes |= {"replay.ratio": 1e-4, "learner.device": "cpu", "learner.decode": "sampling"}
    changes |= {"eval.time_share": 0, "eval.episodes": 1, "eval.max_episode_frames": 4}
    machine = this_machine()
    stop = {"stop.frames": None, "stop.minutes": (SETTLE_SECONDS + seconds + 2) / 60}
    config = resolve("fast", [changes | stop], Machine(machine.cores, machine.memory_bytes, 0, actors)).config
    recording = replay.random_play(config, 10_000)[8:]
    marks: list[tuple[runs.Result, dict[str, float]]] = []

    def mark() -> None:
        processes = role_processes(psutil.Process()) | {"Driver": psutil.Process()}
        marks.append(
            (apexq.status(run), {role: sum(each.cpu_times()[:2]) for role, each in processes.items()})
        )

    with ray_session(config, machine):
        import ray

        from apexq.runtime.on_ray.supervisor import RaySystem

        feeder: Any = (
            ray.remote(Feeder)
            .options(num_cpus=0, max_concurrency=10_000)
            .remote(recording, publish_seconds(config) / 2)
        )

        def stand_in(system: RaySystem, index: int) -> Any:
            calls = {
                name: partial(getattr(feeder, name).remote, index)
                for name in ("run", "connect", "status", "close")
            }
            return system._connected(
                SimpleNamespace(**{n: SimpleNamespace(remote=c) for n, c in calls.items()})
            )

        def kill(host: Any, real: Any = ray.kill) -> None:
            real(feeder if isinstance(host, SimpleNamespace) else host)

        for delay in (SETTLE_SECONDS, SETTLE_SECONDS + seconds):
            threading.Timer(delay, mark).start()
        with patch.object(RaySystem, "_place_actor", stand_in), patch("ray.kill", kill):
            driver.run(config, make_task(config), RunFolder.create(run, config), machine, quiet=True)

    (start, cpu_before), (end, cpu_after) = marks
    return {
        "transitions_per_call": config.actors.envs * config.actors.chunk_length / config.flush_phases,
        "inserts_per_second": (end["env_steps"] - start["env_steps"]) / (end["seconds"] - start["seconds"]),
        **{f"{role.lower()}_cores": (cpu_after[role] - used) / seconds for role, used in cpu_before.items()},
        "playing": end["actors"],
        "restarts": end["restarts"],
    }


def broadcast(preset: str) -> runs.Result:
    """What one version of the online weights costs the learner, a second node, and each actor on it."""
    from actors.policy import acting_network
    from apexq_core.device import torch_threads
    from learner.q_learning.learner import QLearner

    config = apexq.config("pong", {"learner.device": "cpu", "replay.capacity": 50_000}, preset=preset)
    spec = make_task(config).spec
    with ray_session(config, this_machine()), torch_threads(1):
        import ray
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        learner, network = QLearner(config, spec), acting_network(config, spec)
        second = RayParams(
            gcs_address=ray.get_runtime_context().gcs_address,
            node_ip_address="127.0.0.1",
            resources={"far": 1},
            num_cpus=1,
            object_store_memory=500_000_000,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=0,
        )
        with patch.dict(os.environ, LOCAL):  # it is ended with the first node
            Node(second, head=False, shutdown_at_exit=False, spawn_reaper=False)

        @ray.remote(resources={"far": 1})
        def fetch(references: list[Any]) -> float:
            start = time.perf_counter()
            ray.get(references[0])
            return time.perf_counter() - start

        times = []
        for _ in range(12):
            start_time = time.perf_counter()
            reference = ray.put(weights := learner.online_weights())
            published = time.perf_counter()
            network.load_arrays(weights.arrays)
            loaded = time.perf_counter()
            times.append((published - start_time, ray.get(fetch.remote([reference])), loaded - published))
    learner_ms, node_ms, actor_ms = (1000 * median(each) for each in zip(*times, strict=True))
    megabytes = sum(array.nbytes for array in weights.arrays.values()) / 1e6
    return {"megabytes": megabytes, "learner_ms": learner_ms, "node_ms": node_ms, "actor_ms": actor_ms}
