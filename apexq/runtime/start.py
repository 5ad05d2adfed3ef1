"""Starts the roles in the runtime that a config asks for. Each runtime is slow to import."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from apexq.runtime.keeper import Keeper
from apexq.runtime.on_ray.session import ray_session
from apexq.runtime.system import Snapshot, System
from apexq.settings.machine import Machine, keep_freed_memory
from apexq_core.config import Config
from apexq_core.seeds import Stream, generator
from apexq_core.task import Task


@contextmanager
def started(
    config: Config,
    task: Task,
    machine: Machine,
    start: Snapshot,
    keeper: Keeper,
    notice: Callable[[str], None],
) -> Iterator[System]:
    """It closes the `keeper` too, which must happen while its sources can still fail."""
    if config.runtime == "serial":
        from actors.global_generators import GlobalGenerators
        from apexq.runtime.serial import SerialSystem
        from apexq_core.device import torch_threads

        keep_freed_memory()
        generators = GlobalGenerators(generator(config.seed, Stream.USER_CODE, 0, start.incarnation))
        with torch_threads(config.learner.threads), generators, closing(task), closing(keeper):
            yield SerialSystem(config, task, start, keeper)
        return
    with ray_session(config, machine) as environ, closing(keeper):
        from apexq.runtime.on_ray.supervisor import RaySystem, check_cluster

        check_cluster(config)
        with closing(RaySystem(config, task, environ, start, keeper, notice)) as system:
            yield system
