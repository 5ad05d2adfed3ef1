"""Turns Ctrl-C, SIGTERM, a closed terminal and their like into a request to save and stop."""

import signal
import threading
import time
from types import FrameType
from typing import Self

from apexq.console import reader_gone
from apexq.runtime.signals import STOP_SIGNALS, handle

ECHO_SECONDS = 1  # `timeout` and `make` pass on a signal that the whole process group has had already
_INSISTENT = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    """A first signal is noted in `received` and raised on leaving the block. A Ctrl-C after it, or a second
    SIGTERM, is raised at once."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._first_at = 0.0
        on_main_thread = threading.current_thread() is threading.main_thread()
        handlers = {each: signal.getsignal(each) for each in STOP_SIGNALS if on_main_thread}
        # What `nohup` ignores, or the user's program handles, is not ours.
        self._before = {
            each: was for each, was in handlers.items() if each in _INSISTENT or was == signal.SIG_DFL
        }

    @property
    def received(self) -> int | None:
        return self._received or (signal.SIGPIPE if reader_gone.is_set() else None)

    def __enter__(self) -> Self:
        reader_gone.clear()
        self.install()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if kind is None:
            self._raise()

    def install(self) -> None:
        """Call again after `ray.init`, which puts in its own handler."""
        for number in self._before:
            handle(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if self._received is None:
            self._received, self._first_at = number, now
        elif (
            now - self._first_at > ECHO_SECONDS
            and number in _INSISTENT
            and number in (signal.SIGINT, self._received)
        ):
            self._raise()

    def _raise(self) -> None:
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received is not None:
            raise SystemExit(128 + self.received)
