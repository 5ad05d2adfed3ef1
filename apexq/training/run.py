"""What every part of the driver knows of the run."""

import time

from apexq.runtime.system import Snapshot
from apexq.settings.machine import Machine
from apexq.storage.records import Totals
from apexq.storage.run_folder import RunFolder
from apexq.training.copier import Copier
from apexq.training.resuming import Past
from apexq_core.config import Config


class Run:
    def __init__(
        self, config: Config, folder: RunFolder, machine: Machine, past: Past, copier: Copier | None = None
    ) -> None:
        self.config, self.folder, self.machine, self.past = config, folder, machine, past
        self.copier = copier or Copier(folder, config.checkpoint.copy_to)
        self.now = Snapshot.starting(past.totals)
        self.addresses: dict[str, str] = {}  # at which to watch it, once it has started
        self._started = time.monotonic() - past.totals.seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def frames(self) -> int:
        return self.now.env_steps * self.config.env.frame_skip

    def totals(self, updates: int) -> Totals:
        return self.now.totals(self.past.totals, self.seconds, updates, self.config.learner.batch_size)
