"""Brings a run's copy up to date, in such an order that it can be resumed wherever that is cut off."""

import json
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from apexq.storage import lineage
from apexq.storage.files import parse_object, read_object, write_object
from apexq.storage.lineage import Lineage
from apexq.storage.records import Line
from apexq.storage.run_folder import CONFIG, RunFolder
from apexq.storage.stores import BLOCK_BYTES, Folder, Store, block_of
from apexq_core.errors import InputError

_FIRST = ("checkpoints/initial.safetensors", "auto.json", CONFIG)  # with these, the run can start again
_SEGMENTS, _CHECKPOINTS = "checkpoints/replay/", "checkpoints/update-"
_UNCHANGING = (_SEGMENTS, "checkpoints/policies/", "set-aside/")
_PRUNED = ("checkpoints/", "evaluations/", "set-aside/")


class NotOurs(InputError):
    """To write there would destroy something."""


def is_log(name: str) -> bool:
    """Whether it only grows, unless a resume cuts its end off."""
    return name.rpartition("/")[2].startswith(("metrics.", "run.log", "events.out."))


def lineage_in(store: Store) -> Line:
    with suppress(FileNotFoundError):
        return parse_object(store.read(lineage.NAME))
    return {}


def check_free(store: Store, run: Path | None) -> None:
    """Raises NotOurs unless the store is free for a new run, which is to be in the folder `run`."""
    if isinstance(store, Folder) and run is not None:
        ours, theirs = run.resolve(), Path(store.place).resolve()
        if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
            raise NotOurs(f"checkpoint.copy_to={store.place} and the run folder {run} should lie apart")
    if CONFIG in (names := store.sizes()):
        raise NotOurs(
            f"{store.place} holds a run already; choose another checkpoint.copy_to, "
            "or go on with that run: add --resume"
        )
    if lineage.NAME not in names and any(not name.startswith(".") for name in names):
        raise NotOurs(f"{store.place} is not empty; checkpoint.copy_to names the copy itself, not its parent")


class Copy:
    """Of a locked folder. Its methods raise StoreError or NotOurs, and can be called again."""

    def __init__(self, folder: RunFolder, store: Store, progress: Callable[[], None] = lambda: None) -> None:
        """`progress` is called whenever something has arrived."""
        self._folder, self._store, self._progress = folder, store, progress
        self._writer = secrets.token_hex(4)
        self._there: dict[str, int] | None = None  # the size of each file
        self._sent: dict[str, tuple[int, ...]] = {}  # by this process: what the file was like

    @property
    def _in_place(self) -> bool:
        """A folder that was a copy can be resumed where it is."""
        return Path(self._store.place).resolve() == self._folder.path.resolve()

    def claim(self) -> None:
        """From now on, any other process that writes this copy stops doing so."""
        ours = self._checked().after_turn(self._writer)
        write_object(self._folder.path / lineage.NAME, ours._asdict())
        if not self._in_place:
            self._store.write(lineage.NAME, json.dumps(ours.stamped()).encode())

    def update(self) -> None:
        """A checkpoint follows its segments, and the records follow the checkpoint that they tell of.
        Nothing is deleted until all else is there."""
        self.claim()
        if self._in_place:
            return
        if self._there is None:
            self._there = self._store.sizes()
        records = [name for name in self._names() if not name.startswith((_SEGMENTS, _CHECKPOINTS))]
        summary = self._read("summary.json")
        for name in _FIRST:
            self._send(name)
        kept = self._send_checkpoint()
        for name in filter(is_log, records):
            self._send_log(name)
        if summary is not None:
            self._send("summary.json", summary)
        for name in records:
            if not is_log(name) and name != "summary.json":
                self._send(name)
        kept.update(records)
        if old := [name for name in self._there if name.startswith(_PRUNED) and name not in kept]:
            self._checked()
        for name in sorted(old, reverse=True):  # a checkpoint before its segments
            self._store.remove(name)
            self._there.pop(name)
            self._sent.pop(name, None)

    def _checked(self) -> Lineage:
        ours, place = Lineage.of(read_object(self._folder.path / lineage.NAME)), self._store.place
        if self._in_place:
            return ours
        if not (record := lineage_in(self._store)) or (theirs := Lineage.of(record)).run != ours.run:
            if record and self._sent:
                raise NotOurs(f"another run has taken {place}")
            check_free(self._store, self._folder.path)
            self._there, self._sent = None, {}
        elif not ours.covers(theirs):
            raise NotOurs(
                f"the run has gone on elsewhere, and {place} has that; "
                "resume that copy, or this folder with checkpoint.copy_to=null"
            )
        return ours

    def _names(self) -> list[str]:
        """Sorted, so that segments come before checkpoints."""
        found, root = [], self._folder.path
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if not name.startswith(".") and name != "wandb"]
            found += [Path(folder, name).relative_to(root).as_posix() for name in files if name[0] != "."]
        return sorted(found)

    def _send_checkpoint(self) -> set[str]:
        """Only the newest. Returns the checkpoints and segments that the copy must not lose."""
        checkpoints, newest, name = self._folder.checkpoints, None, ""
        while newest is None and (files := checkpoints.files()):  # it may be pruned under our hands
            newest = self._read(name := f"checkpoints/{files[-1].name}")
        segments = [each for each in self._names() if each.startswith(_SEGMENTS)]
        # Listed after the segments, so that none of these has lost one to pruning.
        kept = {name, *segments, *(f"checkpoints/{path.name}" for path in checkpoints.files())}
        for segment in segments:
            self._send(segment)
        if newest is None:  # then the copy's are all that there are
            return set(self._there or ())
        self._send(name, newest)
        return kept

    def _read(self, name: str) -> tuple[tuple[int, ...], bytes | None] | None:
        """What the file is like and, unless the copy has that, its contents. None if it is gone."""
        with suppress(FileNotFoundError), (self._folder.path / name).open("rb") as file:
            facts = os.fstat(file.fileno())
            stamp = (facts.st_size, facts.st_mtime_ns, facts.st_ino)
            there = name.startswith(_UNCHANGING) and (self._there or {}).get(name) == facts.st_size
            return stamp, None if there or self._sent.get(name) == stamp else file.read()
        return None

    def _send(self, name: str, read: tuple[tuple[int, ...], bytes | None] | None = None) -> None:
        stamp, data = read or self._read(name) or ((), None)
        if data is not None:
            self._store.write(name, data)
            self._arrived(name, len(data), stamp)

    def _send_log(self, name: str) -> None:
        path, store, there = self._folder.path / name, self._store, (self._there or {}).get(name, 0)
        size = path.stat().st_size
        number = min(there, size) // BLOCK_BYTES
        if name not in self._sent:  # a resume may have cut its end off, and written another
            while number and store.read_block(name, number - 1) != block_of(path, number - 1):
                number -= 1
            store.shorten(name, there, min(size, (number + 1) * BLOCK_BYTES))
        elif size == there:
            return
        while number * BLOCK_BYTES < size:
            store.write_block(name, number, block := block_of(path, number))
            self._arrived(name, number * BLOCK_BYTES + len(block), ())
            number += 1

    def _arrived(self, name: str, size: int, stamp: tuple[int, ...]) -> None:
        assert self._there is not None
        self._there[name], self._sent[name] = size, stamp
        self._progress()
