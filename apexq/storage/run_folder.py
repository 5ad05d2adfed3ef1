"""The files of a run. Only the driver writes them; docs/architecture.md gives the format."""

import fcntl
import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from apexq.settings import values as settings
from apexq.storage.checkpoints import Checkpoints
from apexq.storage.records import Line
from apexq.storage.tensor_files import PARTIAL, naming, write_atomically
from apexq_core.config import Config
from apexq_core.errors import InputError

RESERVE_BYTES = 2**17  # held while a run is live, so that it can record a full disk


class FolderTaken(InputError):
    pass


class RunFolder:
    """Anyone may read it. To write, `lock` it first and `close` it afterwards."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints", self.notice)
        self._config, self._auto = path / "config.yaml", path / "auto.json"
        self._metrics, self._summary = path / "metrics.jsonl", path / "summary.json"
        self._lock: BinaryIO | None = None

    @classmethod
    def create(cls, path: Path, config: Config, auto: settings.Settings | None = None) -> Self:
        """Locked, in a folder that is missing or empty. Of two runs that race, one gets FolderTaken."""
        folder = cls(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise FileExistsError
            folder.checkpoints.path.mkdir()
        except FileExistsError:
            resume = ", or go on with `apexq resume`" if folder._config.is_file() else ""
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
    def create_under(cls, parent: Path, config: Config, auto: settings.Settings | None = None) -> Self:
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
        """The kernel frees the lock when this process ends, however it ends."""
        try:
            file = (self.path / ".lock").open("ab", buffering=0)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise InputError(f"{self.path} is in use: another apexq process is writing there") from None
            self._lock = file
            for partial in self.path.rglob(PARTIAL):
                partial.unlink()
            file.truncate(0)
            file.write(os.urandom(RESERVE_BYTES))  # zeros take no room on a disk that compresses
        except OSError as error:
            raise InputError(f"cannot write in {self.path}: {error.strerror}") from None

    def in_use(self) -> bool:
        try:
            with (self.path / ".lock").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def free_reserve(self) -> None:
        if self._lock is not None:
            self._lock.truncate(0)

    def close(self) -> None:
        self.free_reserve()
        if self._lock is not None:
            self._lock.close()
        self._lock = None

    def discard(self) -> None:
        """Empty the folder of a run that never started, so that the same command can be tried again."""
        self.close()
        self.checkpoints.path.rmdir()
        for path in (self._config, self._auto, self.path / ".lock", self.path / "run.log"):
            path.unlink(missing_ok=True)

    def settings(self) -> settings.Settings:
        if not self._config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.yaml")
        return settings.from_file(self._config)

    def auto(self) -> dict[str, Any]:
        """The settings that were fitted to the machine. Format 1 does not say."""
        return read_object(self._auto)

    def write_settings(self, config: Config, auto: dict[str, Any]) -> None:
        self.checkpoints.path.mkdir(exist_ok=True)
        write_atomically(self._auto, json.dumps(auto, indent=2).encode() + b"\n")
        write_atomically(self._config, settings.to_yaml(config).encode())

    def log(self, text: str) -> None:
        if self._lock is not None:
            with suppress(OSError), (self.path / "run.log").open("a", encoding="utf-8") as file:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")

    def notice(self, text: str) -> None:
        """Something went wrong, and the run goes on."""
        self.log(text)
        with suppress(OSError):
            print(f"apexq: {text}", file=sys.stderr, flush=True)

    def metrics(self) -> list[Line]:
        return [line for _, line in self._metric_lines() if line is not None]

    def thinned_metrics(self, count: int) -> list[Line]:
        """Every line with an evaluation, and about `count` of the others. The rest are not parsed."""
        texts = self._metric_texts()
        step, last = max(1, len(texts) // count), len(texts) - 1
        kept = (text for at, text in enumerate(texts) if (last - at) % step == 0 or b'"evaluation"' in text)
        return list(filter(None, map(_parse, kept)))

    def append_metrics(self, line: Line) -> None:
        with naming(self._metrics), self._metrics.open("ab") as file:
            file.write(json.dumps(line).encode() + b"\n")

    def rewind_metrics(self, keep: Callable[[Line], bool]) -> None:
        """Move the other lines, and torn ones, to metrics.discarded.jsonl."""
        kept: list[bytes] = []
        discarded: list[bytes] = []
        for text, line in self._metric_lines():
            (kept if line is not None and keep(line) else discarded).append(text + b"\n")
        if discarded:
            path = self._metrics.with_suffix(".discarded.jsonl")
            with naming(path), path.open("ab") as file:
                file.writelines(discarded)
        write_atomically(self._metrics, b"".join(kept))

    def summary(self) -> Line:
        return read_object(self._summary)

    def write_summary(self, summary: Line) -> None:
        write_atomically(self._summary, (json.dumps(summary, indent=2) + "\n").encode())

    def _metric_lines(self) -> list[tuple[bytes, Line | None]]:
        return [(text, _parse(text)) for text in self._metric_texts()]

    def _metric_texts(self) -> list[bytes]:
        return self._metrics.read_bytes().splitlines() if self._metrics.exists() else []


def _parse(text: bytes) -> Line | None:
    """None for what a crash has torn."""
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def read_object(path: Path) -> Line:
    """Empty if the file is missing or torn."""
    try:
        return _parse(path.read_bytes()) or {}
    except FileNotFoundError:
        return {}
