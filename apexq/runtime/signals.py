"""Schedulers and terminals signal every process of a job, and the roles must outlive that until the driver
has saved them. What a user's environment starts must still hear its signals."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Those by which people, terminals and schedulers ask a job to end.
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU]

_handlers: dict[int, Callable[..., None]] = {}
_forking = threading.local()


def handle(number: int, handler: Callable[..., None]) -> None:
    """As `signal.signal`, but no fork inherits the handler."""
    _handlers[number] = handler
    signal.signal(number, handler)


@contextmanager
def deaf_children() -> Iterator[None]:
    """Processes that are started here inherit the signals as blocked."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def pass_on_signals() -> None:
    """In such a process, swap the block for a handler that does nothing, which no child inherits."""
    for number in signal.pthread_sigmask(signal.SIG_BLOCK, []) & set(STOP_SIGNALS):
        handle(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _hold() -> None:
    """A child may be signalled before its first line."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _handlers)


def _release(*defaults: Any) -> None:
    for number in defaults:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


os.register_at_fork(
    before=_hold,
    after_in_parent=_release,
    after_in_child=lambda: _release(
        *(number for number, ours in _handlers.items() if signal.getsignal(number) == ours)
    ),
)
