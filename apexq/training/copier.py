"""Keeps `checkpoint.copy_to` up to date from a thread of its own, so that training never waits for it."""

import shlex
import threading
import time
from contextlib import suppress
from typing import Self

from apexq.storage.copying import Copy, NotOurs
from apexq.storage.run_folder import RunFolder
from apexq.storage.stores import StoreError, open_store
from apexq_core.errors import InputError

LOOK_SECONDS = 0.5  # for a new checkpoint
IDLE_SECONDS = 60  # without one, the records are copied this often
RETRY_SECONDS = 5
FAREWELL_SECONDS = 60  # the end of a run waits this long for a store that takes nothing


class Copier:
    """Leaving the block brings the copy up to date a last time. With no `place` it does nothing."""

    def __init__(self, folder: RunFolder, place: str | None) -> None:
        self._folder, self._place = folder, place
        self._copy = Copy(folder, open_store(place), self._note_progress) if place else None
        self._thread = threading.Thread(target=self._serve, name="copier", daemon=True)
        self._closing, self._abandoned = threading.Event(), False
        self._progressed = 0.0
        self.trouble: str | None = None  # why the copy is behind

    def claim(self, patient: bool = False) -> None:
        """Raises InputError if the place is not this run's or, unless `patient`, does not answer."""
        if self._copy is not None:
            with suppress(*[StoreError] * patient):
                self._copy.claim()

    def __enter__(self) -> Self:
        if self._copy is not None:
            self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        self._note_progress()
        in_a_hurry = kind is not None and not issubclass(kind, Exception)  # a second Ctrl-C
        try:
            while self._thread.is_alive() and not in_a_hurry:
                if time.monotonic() > self._progressed + FAREWELL_SECONDS:
                    resume = f"apexq resume {shlex.quote(str(self._folder.path))}"
                    self._folder.notice(f"the copy in {self._place} is behind; `{resume}` catches it up")
                    break
                self._thread.join(LOOK_SECONDS)
        finally:
            self._abandoned = True

    def _note_progress(self) -> None:
        if self._abandoned:  # the folder is no longer ours
            raise SystemExit
        self._progressed = time.monotonic()

    def _serve(self) -> None:
        assert self._copy is not None
        copied, due, since = None, 0.0, ""
        while not self._abandoned:
            last = self._closing.is_set()
            try:
                newest = [(path, path.stat().st_mtime_ns) for path in self._folder.checkpoints.files()[-1:]]
                if last or newest != copied or time.monotonic() >= due:
                    self._copy.update()
                    copied, due = newest, time.monotonic() + IDLE_SECONDS
                    if self.trouble is not None:
                        self._folder.notice(f"the copy in {self._place} has caught up")
                    self.trouble = None
            except NotOurs as error:
                self.trouble = f"ended: {error}"
                self._folder.notice(f"the run is no longer copied: {error}")
                return
            except (InputError, OSError) as error:
                if self.trouble is None:
                    self._folder.notice(f"cannot copy the run, which goes on: {error}")
                    since = time.strftime("%Y-%m-%d %H:%M:%S")
                self.trouble, due = f"failing since {since}: {error}", 0.0
                time.sleep(RETRY_SECONDS)
                continue
            if last:
                return
            self._closing.wait(LOOK_SECONDS)
