"""The driver's side of the boards: posts the run's status, and decides how many actors it should have."""

import threading
import time
from queue import SimpleQueue
from typing import Self

from apexq.monitoring import boards
from apexq.monitoring.scaling import refusal
from apexq.runtime.on_ray.session import actor_room
from apexq.settings import growth, sizing
from apexq.settings.machine import Machine
from apexq.storage.records import Line
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from apexq_core.errors import InputError

POST_SECONDS = 0.5
ROOM_SECONDS = 5  # between looks for new nodes
FAREWELL_SECONDS = 3  # the longest that a board may hold up the end of a run


class Control:
    """Each board has its own thread, so that training never waits for one."""

    def __init__(self, config: Config, folder: RunFolder, machine: Machine) -> None:
        self._config, self._folder, self._machine = config, folder, machine
        self.run_id = boards.run_id(folder.path)
        self._on_cluster = machine.cluster_cores is not None
        fixed = None if self._on_cluster else machine.cores // config.actors.threads
        self._limit = 0 if config.runtime == "serial" else fixed
        self._filling, self._next_look = False, 0.0
        self._status: Line | None = None
        self._requests: SimpleQueue[int] = SimpleQueue()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        config, self._auto = self._config, self._folder.auto()
        self._filling = self._on_cluster and config.actors.device == "cpu" and "actors.count" in self._auto
        targets: list[boards.Board] = [boards.FolderBoard(self._folder)]
        if url := boards.redis_url(config.redis_url):
            targets.append(boards.RedisBoard(url, self.run_id))
        self._threads = [threading.Thread(target=self._serve, args=[each], daemon=True) for each in targets]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(FAREWELL_SECONDS)

    def publish(self, summary: Line) -> None:
        extra = {"id": self.run_id, "actor_limit": self._limit, "paced": self._config.paced}
        self._status = boards.for_people(summary, self._config) | extra

    def rescaled(self) -> Config | None:
        """The config for a count that was asked for or, under `auto`, a higher one that the cluster holds."""
        config, count, auto = self._config, self._config.actors.count, self._auto
        if asked := not self._requests.empty():
            count, self._filling = self._requests.get(), False
            auto.pop("actors.count", None)
        elif self._filling and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + ROOM_SECONDS
            room = actor_room(config.actors.threads, config.learner.threads)
            # Never lower: the actors of a lost node wait, and so ask the autoscaler for another.
            count = max(count, sizing.most_actors(config, room, "actors.envs" in auto))
        if count == config.actors.count and not asked:
            return None
        new = (
            growth.rescaled(config, count, self._machine)
            if "actors.envs" in auto
            else config.with_actors(count)
        )
        sized = {"actors.count": count, "actors.envs": new.actors.envs}
        self._folder.write_settings(new, auto | {key: sized[key] for key in sized if key in auto})
        self._folder.log(
            f"scaled from {config.actors.count} to {count} actors, of {new.actors.envs} environments"
        )
        if not new.method.on_policy and count > max(
            config.actors.count, sizing.most_actors(new, count, False)
        ):
            self._folder.notice(
                f"{count} actors hold up to {growth.unsent_share(new):.0%} of replay.capacity unsent; "
                f"a larger capacity or fewer actors.envs would keep that under {sizing.UNSENT_SHARE:.0%}"
            )
        self._config = new
        return new

    def _serve(self, target: boards.Board) -> None:
        down = last = False
        while not last:
            last = self._closed.wait(POST_SECONDS)
            try:
                if self._status is not None:
                    target.publish(self._status)
                if (count := target.take_request()) is not None and not refusal(count, self._limit):
                    self._requests.put(count)
            except InputError as error:
                if not down:
                    self._folder.notice(f"{str(error).rstrip('.')}. Training goes on.")
                down = True
            except OSError:  # the driver's own next write will report the disk
                pass
            else:
                if down:
                    self._folder.notice("Redis answers again")
                down = False
