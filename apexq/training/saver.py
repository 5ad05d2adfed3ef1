"""Decides when to take a checkpoint, and when to keep a policy."""

from concurrent.futures import Future, wait
from contextlib import suppress

from apexq.runtime.keeper import Keeper
from apexq.runtime.system import RoleDown, System
from apexq.training.run import Run

AFTER_RESTART_SECONDS = 15  # so that a run that often loses its learner still gains ground


class Saver:
    def __init__(self, run: Run, system: System, keeper: Keeper) -> None:
        self._run, self._system, self._keeper = run, system, keeper
        self._saving: Future[int] | None = None
        self._due = run.seconds + run.config.checkpoint.every_seconds
        self._kept_at = run.frames

    def start_if_due(self) -> None:
        run = self._run
        self.collect()
        self.keep_policy_if_due()
        if "learner" in run.now.down and run.now.restarts > run.past.totals.restarts:
            self._due = min(self._due, run.seconds + AFTER_RESTART_SECONDS)
        if self._saving is None and run.seconds >= self._due and not run.now.down:
            self.start()

    def keep_policy_if_due(self) -> None:
        """Of several multiples that have passed since the last call, only the last has a policy."""
        run, every = self._run, self._run.config.checkpoint.policy_every_frames
        if every and (mark := run.frames // every * every) > self._kept_at:
            with suppress(RoleDown):
                policy = self._system.policy()
                run.folder.checkpoints.keep_policy(mark, policy, run.frames, round(run.seconds, 2))
                self._kept_at = mark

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
