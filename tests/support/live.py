"""A run on Ray whose processes a test can look into, and kill."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import ray

from apexq.storage.run_folder import RunFolder
from apexq_core.config import StopConfig
from tests.support.hosts import eventually
from tests.support.runs import run
from tests.support.toys import CorridorTask


class LiveRun:
    """Trains on a second thread until `finish`."""

    def __init__(self, config, path, patch):
        self.config, self.folder, self._done = config, RunFolder(path), threading.Event()
        patch.setattr(StopConfig, "spent", lambda *_: "minutes" if self._done.is_set() else None)
        self._summary = ThreadPoolExecutor(1).submit(run, config, CorridorTask(), path)

    def until(self, condition):
        def met():
            assert not self._summary.done(), self._summary.result()
            return (now := self.folder.summary()) and condition(now) and now

        return eventually(met)

    def inside(self, role, function):
        def answer():
            for each in ray.util.list_named_actors(all_namespaces=True):
                if each["name"].partition(".")[0] == role:
                    with suppress(ValueError, ray.exceptions.RayError):
                        return [ray.get(ray.get_actor(**each).__ray_call__.remote(function), timeout=2)]

        return eventually(answer)[0]

    def process(self, role):
        return psutil.Process(self.inside(role, lambda _: os.getpid()))

    def finish(self):
        self._done.set()
        return self._summary.result(120)
