"""Printing that never fails: a closed terminal or pipe must not cost a run its save."""

import os
import sys
import threading
from contextlib import suppress
from typing import Any, TextIO

reader_gone = threading.Event()  # the other end of a pipe was closed, as `head` does


class Outlet:
    """Stands in for a stream."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except (OSError, ValueError, AttributeError) as error:  # the last two: it is closed, or None
            if isinstance(error, BrokenPipeError):
                reader_gone.set()
            # Python would try the text again as it exits, and change the exit code.
            with suppress(OSError, ValueError, AttributeError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def flush(self) -> None:
        pass


def say(text: str) -> None:
    Outlet(sys.stdout).write(f"{text}\n")


def warn(text: str) -> None:
    Outlet(sys.stderr).write(f"apexq: {text}\n")
