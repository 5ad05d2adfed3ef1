"""Runs a training job: starts the roles, records what they do, saves, and stops them."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing

from apexq.monitoring import dashboard
from apexq.monitoring.terminal import Progress
from apexq.runtime.keeper import Keeper
from apexq.runtime.start import started
from apexq.runtime.system import System
from apexq.settings import values as settings
from apexq.settings.machine import Machine
from apexq.storage.files import WriteFailed
from apexq.storage.records import Line
from apexq.storage.run_folder import RunFolder
from apexq.training.control import Control
from apexq.training.copier import Copier
from apexq.training.interrupts import Interrupts
from apexq.training.journal import DISPLAY_SECONDS, Callback, Journal, Listener
from apexq.training.resuming import Past
from apexq.training.run import Run
from apexq.training.saver import Saver
from apexq.training.scorer import Scorer
from apexq.training.watchdog import Watchdog
from apexq_core.config import Config
from apexq_core.errors import InputError, RunError
from apexq_core.task import Task

LAST_SAVE_SECONDS = 20  # the longest that a failing run waits for one more checkpoint


def run(
    config: Config,
    task: Task,
    folder: RunFolder,
    machine: Machine,
    quiet: bool = False,
    past: Past | None = None,
    on_start: Callable[[], None] = lambda: None,
    callback: Callback | None = None,
    copier: Copier | None = None,
) -> Line:
    """Train until a `stop` setting is reached, close the locked `folder`, and return the summary.

    With `past` this resumes. `on_start` is called once no mistake in the input can stop the run.
    """
    this, keeper = Run(config, folder, machine, past or Past(), copier), Keeper(config, folder)
    listener = Listener(callback)
    with (
        Interrupts() as interrupts,
        closing(folder),
        closing(Progress(config, quiet)) as progress,
        ExitStack() as stack,
    ):
        progress.begin(folder.path, this.frames if past else None)
        try:
            page = stack.enter_context(dashboard.own_page(config, folder))
            system = stack.enter_context(started(config, task, machine, this.now, keeper, folder.notice))
        except BaseException:
            if past is None:
                folder.discard()
            raise
        interrupts.install()
        this.addresses = dashboard.addresses(config, page)
        progress.watch_at(this.addresses)
        summary = _Driver(this, task, system, keeper, interrupts, progress, listener).drive(on_start)
        progress.end(summary)
    if listener.error is not None:
        raise listener.error
    return summary


class _Driver:
    def __init__(
        self,
        run: Run,
        task: Task,
        system: System,
        keeper: Keeper,
        interrupts: Interrupts,
        progress: Progress,
        listener: Listener,
    ) -> None:
        self._run, self._system, self._keeper, self._interrupts, self._progress = (
            run,
            system,
            keeper,
            interrupts,
            progress,
        )
        self._scorer, self._saver = Scorer(run, system), Saver(run, system, keeper)
        self._control = Control(run.config, run.folder, run.machine)
        self._listener = listener
        self._journal = Journal(run, self._scorer, progress, self._control, listener)
        self._watchdog = Watchdog(run.config, run.folder.notice, self._abort, lambda: task.calls)

    def drive(self, on_start: Callable[[], None]) -> Line:
        with ExitStack() as last, ExitStack() as stack:
            try:
                stack.enter_context(self._watchdog)
                on_start()
                last.enter_context(self._run.copier)
                stack.enter_context(self._control)
                self._journal.open(stack)
                return self._finish(self._train())
            except Exception as error:
                raise RunError(self._fail(error)) from error

    def _train(self) -> str:
        while (reason := self._stop_reason()) is None:
            self._scorer.start_if_due()
            if (config := self._control.rescaled()) is not None:
                self._system.scale(config)
                self._run.config, self._keeper.settings = config, settings.of(config)
            self._advance()
            self._saver.start_if_due()
        return reason

    def _stop_reason(self) -> str | None:
        if self._interrupts.received:
            return "signal"
        if self._scorer.reached:
            return "score"
        if self._listener.stops:
            return "callback"
        return self._run.config.stop.spent(self._run.frames, self._run.seconds)

    def _finish(self, reason: str) -> Line:
        interrupts = self._interrupts
        self._run.now, self._watchdog.halted = self._system.halt(), True
        self._saver.keep_policy_if_due()
        self._await_save()
        self._saver.start()
        # After a signal there is no time to restore a learner, and its last checkpoint stands anyway.
        while not self._await_save() and not interrupts.received:
            self._advance()
            self._saver.start()
        if reason in ("frames", "minutes"):
            self._progress.say("Training is done and saved. Evaluating the final policy.")
            while not self._scorer.start_last() and not interrupts.received:
                self._advance()
            while self._scorer.busy and not interrupts.received:
                self._advance()
            reason = "signal" if interrupts.received else reason
        return self._journal.log("interrupted" if reason == "signal" else "finished", stopped_by=reason)

    def _advance(self) -> None:
        self._run.now = self._system.advance()
        self._watchdog.see(self._run.now)
        self._journal.note(self._scorer.collect())

    def _await_save(self) -> bool:
        while self._saver.busy_after(DISPLAY_SECONDS):
            self._run.now = self._system.advance()  # a role that hangs is found here
            self._watchdog.check()
        return self._saver.collect()

    def _fail(self, error: Exception) -> str:
        """Record the failure, and return its cause."""
        if isinstance(error, WriteFailed):
            cause = f"cannot write {error.filename}: {error.strerror}"
            if saved := self._run.folder.checkpoints.files():
                cause += f". {saved[-1].name} is intact, and `apexq resume` goes on from it"
        else:
            cause = str(error) if isinstance(error, RunError | InputError) else traceback.format_exc()
            self._saver.start()  # the learner may be well, whatever else has failed
            self._saver.busy_after(LAST_SAVE_SECONDS)
        self._journal.record_failure(cause)
        return cause

    def _abort(self, cause: str) -> None:
        self._run.folder.notice(f"the run failed: {cause}")
        self._journal.record_failure(cause)
