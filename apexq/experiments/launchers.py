"""Starts a sweep's runs as processes of this machine."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from apexq.settings.machine import shares


class Order(NamedTuple):
    """One run to start, or to go on with."""

    name: str
    words: list[str]  # of `apexq train`, but for --out
    environ: dict[str, str]
    log: Path


class Launcher(Protocol):
    slots: int  # the most orders that it takes at once

    def start(self, order: Order) -> None: ...

    def ended(self) -> dict[str, int]:
        """The exit codes since the last call, by name. Negative if the run was lost."""

    def stop(self) -> None:
        """Ask every run to save and end."""


def command(order: Order, out: Path) -> list[str]:
    return [sys.executable, "-m", "apexq", "train", "--resume", "--out", str(out.absolute()), *order.words]


class Here:
    """Each run gets an equal part of the machine, and the GPU that the fewest others use."""

    def __init__(self, folder: Path, slots: int, gpus: Sequence[str], address: str | None) -> None:
        """With `address`, the runs' actors share that cluster."""
        self.slots, self._folder, self._gpus, self._address = slots, folder, gpus, address
        self._running: dict[str, tuple[subprocess.Popen[bytes], str | None]] = {}

    def start(self, order: Order) -> None:
        taken = [gpu for _, gpu in self._running.values()]
        gpu = min(self._gpus, key=taken.count) if len(self._gpus) > 1 else None
        environ = os.environ | order.environ | shares(self.slots, len(self._gpus))
        words = command(order, self._folder / order.name)
        if self._address is not None and 'runtime="serial"' not in order.words:
            words += ["--address", self._address]
        with order.log.open("ab") as log:
            # In its own session, so that a Ctrl-C reaches it once, through the sweep.
            process = subprocess.Popen(
                words,
                env=environ | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._running[order.name] = process, gpu

    def ended(self) -> dict[str, int]:
        names = [name for name, (process, _) in self._running.items() if process.poll() is not None]
        return {name: self._running.pop(name)[0].returncode for name in names}

    def stop(self) -> None:
        for process, _ in self._running.values():
            process.send_signal(
                signal.SIGUSR1
            )  # a scheduler may have sent SIGTERM, and a second cuts a save short
