"""Says who waits for whom when a run stands still, and then fails it."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Self

from apexq.runtime.system import Snapshot
from apexq_core.config import Config
from apexq_core.errors import RunError

MIN_TICKS = 300  # in recovery.stall_seconds; counting ticks leaves out the time that the process is suspended
NOTICE_TICKS = 30


class Watchdog:
    """Watches from its own thread, so that it also speaks when the driver's thread is stuck."""

    def __init__(
        self,
        config: Config,
        notice: Callable[[str], None],
        abort: Callable[[str], None],
        calls: Callable[[], int] = int,
    ) -> None:
        """`abort` records a failure just before the process is ended. `calls` counts those to environments
        in this process, which may keep the driver's thread for long."""
        self._calls = calls
        self.halted = False  # a halted run is well as long as its roles are up
        self._paced, self._limit = config.paced, config.recovery.stall_seconds
        self._tick_seconds = min(1, self._limit / MIN_TICKS)
        self._notice, self._abort = notice, abort
        self._driver = threading.get_ident()
        self._now = Snapshot()
        self._tick = self._seen = self._played = self._trained = 0  # the last three: when, in ticks
        self._failure: str | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    def check(self) -> None:
        """Raises RunError once the run has stood still for too long."""
        if self._failure is not None:
            raise RunError(self._failure)

    def see(self, now: Snapshot) -> None:
        """Call often."""
        self.check()
        before, resting = self._now, self.halted and not now.down
        played = (now.replay.inserted, now.actor_beats) != (
            before.replay.inserted,
            before.actor_beats,
        ) or resting
        trained = now.learner.updates != before.learner.updates or resting
        # Under pacing either side may rest for long, and if one is stuck the other soon stops too.
        if played or (trained and self._paced):
            self._played = self._tick
        if trained or (played and (self._paced or not now.replay.warm)):
            self._trained = self._tick
        self._now, self._seen = now, self._tick

    def _watch(self) -> None:
        calls = 0
        while not self._closed.wait(self._tick_seconds):
            self._tick += 1
            if calls != (calls := self._calls()):
                self._played = self._trained = self._tick
            still = self._tick - min(self._played, self._trained)
            if not still or still % NOTICE_TICKS:
                continue
            seconds = round(still * self._tick_seconds, 6)
            text = f"no progress for {seconds:g} s: {self._cause()}"
            if seconds < self._limit:
                self._notice(text)
            elif self._failure is None:
                self._failure = f"{text} (recovery.stall_seconds={self._limit:g})"
            elif seconds >= self._limit + 5:  # no exception can reach a call that hangs
                self._abort(self._failure)
                os._exit(1)

    def _cause(self) -> str:
        now = self._now
        if (self._tick - self._seen) * self._tick_seconds > 2:
            frame = traceback.extract_stack(sys._current_frames()[self._driver], limit=1)[0]
            return (
                f"everything waits for the driver, which is in {frame.name} ({frame.filename}:{frame.lineno})"
            )
        if now.down:
            return f"everything waits for the {' and the '.join(now.down)} to start"
        if not now.actors:
            return "the learner waits for the actors, and none has started"
        if now.replay.learner_behind:
            return "the actors wait for the learner, which makes no update"
        if self._trained < self._played:
            return "the actors play on, but the learner makes no update"
        return "the learner waits for the actors, which send nothing"
