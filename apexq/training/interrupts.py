"""Turns Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
import time
from types import FrameType
from typing import Self

ECHO_SECONDS = 1  # `timeout` and `make` pass on a signal that the whole process group has had already


class Interrupts:
    """A first signal is noted in `received` and raised on leaving the block; a second, at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._first_at = 0.0
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._before = {
            each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM) if on_main_thread
        }

    def __enter__(self) -> Self:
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
            signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if self.received is None:
            self.received, self._first_at = number, now
        elif now - self._first_at > ECHO_SECONDS:
            self._raise()

    def _raise(self) -> None:
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received is not None:
            raise SystemExit(128 + self.received)
