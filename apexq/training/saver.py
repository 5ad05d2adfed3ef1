"""Decides when to take a checkpoint."""

from concurrent.futures import Future, wait

from apexq.runtime.keeper import Keeper
from apexq.runtime.system import RoleDown, System
from apexq.training.run import Run

AFTER_RESTART_SECONDS = 15  # so that a run that often loses its learner still gains ground


class Saver:
    def __init__(self, run: Run, system: System, keeper: Keeper) -> None:
        self._run, self._system, self._keeper = run, system, keeper
        self._saving: Future[int] | None = None
        self._due = run.seconds + run.config.checkpoint.every_seconds

    def start_if_due(self) -> None:
        run = self._run
        self.collect()
        if "learner" in run.now.down and run.now.restarts > run.past.totals.restarts:
            self._due = min(self._due, run.seconds + AFTER_RESTART_SECONDS)
        if self._saving is None and run.seconds >= self._due and not run.now.down:
            self.start()

    def start(self) -> None:
        self._due = self._run.seconds + self._run.config.checkpoint.every_seconds
        self._saving = self._keeper.save(self._system.sources(), self._run.totals)

    def busy_after(self, seconds: float) -> bool:
        return self._saving is not None and not wait([self._saving], seconds).done

    def collect(self) -> bool:
        """Whether a checkpoint has just been completed. Raises what kept it from the disk."""
        if self._saving is None or not self._saving.done():
            return False
        saving, self._saving = self._saving, None
        try:
            saving.result()
        except RoleDown:
            self._due = 0.0
            return False
        return True
