"""The files of a run. Only the driver writes them; docs/architecture.md gives the format."""

import os
import re
import shlex
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Self

from apexq.console import warn
from apexq.settings import values as settings
from apexq.settings.values import Settings
from apexq.storage import lineage
from apexq.storage.checkpoints import Checkpoints
from apexq.storage.evaluations import Evaluations
from apexq.storage.files import PARTIAL, read_object, write_atomically, write_object
from apexq.storage.lock import NAME as LOCK
from apexq.storage.lock import FolderLock, in_use
from apexq.storage.metrics_file import MetricsFile
from apexq.storage.migrations import upgraded
from apexq.storage.records import Line
from apexq_core.config import Config
from apexq_core.errors import InputError

CONFIG = "config.yaml"


class FolderTaken(InputError):
    pass


class RunFolder:
    """Anyone may read it. To write, `lock` it first and `close` it afterwards."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._notice_once = cache(self.notice)  # of damage, which each reading finds again
        self.checkpoints = Checkpoints(lambda: self.path, self._notice_once, partial(upgraded, folder=self))
        self._lock: FolderLock | None = None
        self._written: tuple[Config, Settings] | None = None
        self._following = threading.RLock()

    @property
    def path(self) -> Path:
        """A locked folder is followed if it is moved, and made anew under another name if it is deleted."""
        with self._following:
            if self._lock is not None and not self._lock.is_in(self._path):
                self._follow(self._lock)
            return self._path

    @property
    def metrics(self) -> MetricsFile:
        return MetricsFile(self.path / "metrics.jsonl")

    @property
    def evaluations(self) -> Evaluations:
        return Evaluations(self.path)

    @property
    def holds_a_run(self) -> bool:
        return os.path.isfile(self.path / CONFIG)  # noqa: PTH113

    @classmethod
    def create(cls, path: Path, config: Config, auto: Settings | None = None) -> Self:
        """Locked, in a folder that is missing or empty. Of two runs that race, one gets FolderTaken."""
        folder = cls(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise FileExistsError
            folder.checkpoints.path.mkdir()
        except FileExistsError:
            resume = f", or go on with: apexq resume {shlex.quote(str(path))}" if folder.holds_a_run else ""
            raise FolderTaken(f"{path} already exists; choose another --out{resume}") from None
        except OSError as error:
            raise InputError(f"cannot create the run folder {path}: {error.strerror}") from None
        try:
            folder.lock()
            folder.write_settings(config, auto or {})
        except (InputError, OSError) as error:
            folder.discard()
            raise InputError(f"cannot create the run folder: {error}") from None
        return folder

    @classmethod
    def create_under(cls, parent: Path, config: Config, auto: Settings | None = None) -> Self:
        """With a new name, made of the game and the time."""
        if os.path.lexists(parent) and not parent.is_dir():
            raise InputError(f"{parent} is not a folder; choose a run folder with --out")
        name = re.sub(r"[^\w.-]", "-", config.env.id) + time.strftime("-%Y%m%d-%H%M%S")
        number = 1
        while True:
            with suppress(FolderTaken):
                return cls.create(parent / (f"{name}-{number}" if number > 1 else name), config, auto)
            number += 1

    def lock(self) -> None:
        self._lock, self._first_place = FolderLock(self._path), self._path.resolve()
        for leftover in self._path.rglob(PARTIAL):
            leftover.unlink(missing_ok=True)

    def in_use(self) -> bool:
        return in_use(self.path)

    def free_reserve(self) -> None:
        if self._lock is not None:
            self._lock.free_reserve()

    def close(self) -> None:
        with self._following:
            if self._lock is not None:
                self._lock.close()
            self._lock = None

    def discard(self) -> None:
        """Empty the folder of a run that never started, so that the same command can be tried again."""
        self.checkpoints.initial_path.unlink(missing_ok=True)
        self.checkpoints.path.rmdir()
        self.close()
        for name in (CONFIG, "auto.json", LOCK, "run.log", lineage.NAME):
            (self.path / name).unlink(missing_ok=True)

    def settings(self) -> Settings:
        """Those of the newest checkpoint, under what config.yaml says as far as that is whole."""
        path = self.path / CONFIG
        if not self.holds_a_run and (os.access(self.path, os.X_OK) or not os.access(self.path, os.F_OK)):
            raise InputError(f"{self.path} is not a run folder: it has no {CONFIG}")
        if (reference := self.checkpoints.settings()) is None:
            if not (written := settings.from_file(path)).keys() >= {"env.id", "stop.frames"}:
                raise InputError(f"{path} is cut short, and no checkpoint has the run's settings")
            return written
        last = next(reversed(reference))
        try:
            written = settings.from_file(path)
        except InputError:
            if not os.access(path, os.R_OK) or last.rpartition(".")[2].encode() in path.read_bytes():
                raise
            written = {}
        if last not in written:
            written = dict(list(written.items())[:-1])  # the cut may go through its last value
            self._notice_once(f"{path} is cut short; the checkpoint's settings stand for the rest")
        return reference | written

    def auto(self) -> Line:
        """The settings that were fitted to the machine."""
        return read_object(self.path / "auto.json")

    def write_settings(self, config: Config, auto: Line) -> None:
        self._written = config, auto
        self.checkpoints.path.mkdir(exist_ok=True)
        write_object(self.path / "auto.json", auto)
        write_atomically(self.path / CONFIG, settings.to_yaml(config).encode())

    def starts(self) -> list[Line]:
        """The provenance of `train` and of each `resume`. Earlier versions recorded none."""
        return read_object(self.path / "provenance.json").get("starts", [])

    def add_start(self, start: Line) -> None:
        write_object(self.path / "provenance.json", {"starts": [*self.starts(), start]})

    def log(self, text: str) -> None:
        if self._lock is not None:
            with (
                suppress(OSError),
                (self.path / "run.log").open("a", encoding="utf-8", errors="replace") as file,
            ):
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")

    def notice(self, text: str) -> None:
        """What the user should know, while the run goes on."""
        self.log(text)
        warn(text)

    def summary(self) -> Line:
        return read_object(self.path / "summary.json")

    def write_summary(self, summary: Line) -> None:
        write_object(self.path / "summary.json", summary)

    def status(self, summary: Line) -> str:
        """What `summary` says, unless a process has since taken the folder, or died in it."""
        said = summary.get("status", "running")
        if self.in_use():
            return "running" if said == "running" and summary else "starting"
        live_elsewhere = lineage.is_being_written(read_object(self.path / lineage.NAME))
        return "lost" if said == "running" and not live_elsewhere else said

    def _follow(self, held: FolderLock) -> None:
        before = self._path
        if (moved := held.folder()) is not None:
            self._path = moved
        else:
            self._first_place.parent.mkdir(parents=True, exist_ok=True)
            self._path = Path(
                tempfile.mkdtemp("", f"{self._first_place.name}-rescued-", self._first_place.parent)
            )
            self._lock = FolderLock(self._path)
            held.close()
            if self._written is not None:
                self.write_settings(*self._written)
        self.notice(
            f"{before} was {'moved' if moved else 'deleted or replaced'}; the run goes on in {self._path}"
        )
