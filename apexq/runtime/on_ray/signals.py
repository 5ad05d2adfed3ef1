"""Schedulers and terminals signal every process of a job, and the roles must outlive that until the driver
has saved them. What a user's environment starts must still hear its signals."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from apexq.runtime.system import STOP_SIGNALS


@contextmanager
def deaf_children() -> Iterator[None]:
    """Processes that are started here inherit the signals as blocked."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def pass_on_signals() -> None:
    """In a role's process, swap the block for a handler that does nothing, which no program inherits."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, []) & set(STOP_SIGNALS)
    block, unblock = (
        partial(signal.pthread_sigmask, how, blocked) for how in (signal.SIG_BLOCK, signal.SIG_UNBLOCK)
    )

    def listen(handler: Any) -> None:
        for number in blocked:
            signal.signal(number, handler)
        unblock()

    listen(lambda *_: None)
    # A fork does inherit it, and may be signalled before its first line.
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=partial(listen, signal.SIG_DFL))
