"""Runs a training job: starts the roles, records what they do, saves, and stops them."""

import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress

from apexq.environments.tasks import send_own_code_along
from apexq.monitoring.metrics import Meter
from apexq.monitoring.tensorboard_log import Events
from apexq.monitoring.terminal import Progress
from apexq.monitoring.wandb_log import WeightsAndBiases
from apexq.runtime.keeper import Keeper
from apexq.runtime.system import RoleDown, Snapshot, System
from apexq.settings.machine import Machine, keep_freed_memory
from apexq.storage.records import Line, Score, Totals
from apexq.storage.run_folder import RunFolder
from apexq.storage.tensor_files import FORMAT, WriteFailed
from apexq.training.control import Control
from apexq.training.interrupts import Interrupts
from apexq.training.resuming import Past
from apexq.training.scorer import Scorer
from apexq.training.watchdog import Watchdog
from apexq_core.config import Config
from apexq_core.errors import InputError, RunError
from apexq_core.task import Task

DISPLAY_SECONDS = 0.5
SAVE_AFTER_RESTART_SECONDS = 15  # so that a run that often loses its learner still gains ground
LAST_SAVE_SECONDS = 20  # the longest that a failing run waits for one more checkpoint


def run(
    config: Config,
    task: Task,
    folder: RunFolder,
    machine: Machine,
    quiet: bool = False,
    past: Past | None = None,
    on_start: Callable[[], None] = lambda: None,
) -> Line:
    """Train until a `stop` setting is reached, close the locked `folder`, and return the summary.

    With `past` this resumes. `on_start` is called once no mistake in the input can stop the run.
    """
    driver = _Driver(config, folder, machine, Progress(config, quiet), past)
    with Interrupts() as interrupts, closing(folder), ExitStack() as stack:
        try:
            system = stack.enter_context(_system(driver, task, machine))
        except BaseException:
            if past is None:
                folder.discard()
            raise
        interrupts.install()
        return driver.run(system, interrupts, on_start)


@contextmanager
def _system(driver: "_Driver", task: Task, machine: Machine) -> Iterator[System]:
    config = driver.config
    if config.runtime == "serial":
        from apexq.runtime.serial import SerialSystem
        from apexq_core.device import torch_threads

        keep_freed_memory()
        with torch_threads(config.learner.threads), closing(driver.keeper):
            yield SerialSystem(config, task, driver.snapshot, driver.keeper)
        return
    from apexq.runtime.on_ray.session import ray_session

    with ray_session(config, machine) as environ, closing(driver.keeper):
        from apexq.runtime.on_ray.supervisor import RaySystem, check_cluster

        check_cluster(config)
        if config.own_code or not config.env.atari:
            send_own_code_along(task)
        system = RaySystem(config, task, environ, driver.snapshot, driver.keeper, driver.folder.notice)
        with closing(system):
            yield system


class _Driver:
    def __init__(
        self, config: Config, folder: RunFolder, machine: Machine, progress: Progress, past: Past | None
    ) -> None:
        self.config, self.folder, self.keeper = config, folder, Keeper(config, folder)
        self._progress, self._past = progress, past or Past()
        self._started = time.monotonic() - self._past.totals.seconds
        self.snapshot = Snapshot.starting(self._past.totals)
        self._cores = 1 if config.runtime == "serial" else machine.cores
        self._meter, self._control = Meter(config), Control(config, folder, machine)
        self._watchdog = Watchdog(config, folder.notice, self._abort)
        self._loggers: list[Events | WeightsAndBiases] = []
        self._saving: Future[int] | None = None
        self._next_display = self._next_log = 0.0
        self._next_save = self._seconds() + config.checkpoint.every_seconds
        self._up = self._halted = self._evicting = False
        progress.begin(folder.path, None if past is None else past.totals.env_steps * config.env.frame_skip)

    def run(self, system: System, interrupts: Interrupts, on_start: Callable[[], None]) -> Line:
        self._system, self._interrupts = system, interrupts
        self._scorer = Scorer(
            self.config, system, self.folder.checkpoints, self._cores, self._seconds, self._past
        )
        with closing(self._progress), ExitStack() as stack:
            try:
                stack.enter_context(self._watchdog)
                on_start()
                stack.enter_context(self._control)
                self._loggers = [stack.enter_context(closing(Events(self.folder.path, self._frames())))]
                if self.config.wandb_project is not None:
                    self._loggers.append(stack.enter_context(WeightsAndBiases(self.config, self.folder.path)))
                summary = self._finish(self._train())
            except Exception as error:
                raise RunError(self._fail(error)) from error
        self._progress.say(self._farewell(summary))
        return summary

    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _frames(self) -> int:
        return self.snapshot.env_steps * self.config.env.frame_skip

    def _train(self) -> str:
        while (reason := self._stop_reason()) is None:
            self._scorer.start_if_due(self.snapshot)
            if (count := self._control.new_count()) is not None:
                self._system.scale(count)
            self._advance()
            self._collect_save()
            if self._saving is None and self._seconds() >= self._next_save and not self.snapshot.down:
                self._start_save()
        return reason

    def _stop_reason(self) -> str | None:
        if self._interrupts.received:
            return "signal"
        if self._scorer.reached:
            return "score"
        return self.config.stop.spent(self._frames(), self._seconds())

    def _finish(self, reason: str) -> Line:
        self.snapshot, self._halted = self._system.halt(), True
        self._await_save()
        self._start_save()
        # After a signal there is no time to restore a learner, and its last checkpoint stands anyway.
        while not self._await_save() and not self._interrupts.received:
            self._advance()
            self._start_save()
        if reason in ("frames", "minutes"):
            self._progress.say("Training is done and saved. Evaluating the final policy.")
            while not self._scorer.start(self.snapshot) and not self._interrupts.received:
                self._advance()
            while self._scorer.busy and not self._interrupts.received:
                self._advance()
            if self._interrupts.received:
                reason = "signal"
        return self._log("interrupted" if reason == "signal" else "finished", stopped_by=reason)

    def _fail(self, error: Exception) -> str:
        """Record the failure, and return its cause."""
        if isinstance(error, WriteFailed):
            cause = f"cannot write {error.filename}: {error.strerror}"
            if saved := self.folder.checkpoints.files():
                cause += f". {saved[-1].name} is intact, and `apexq resume` goes on from it"
        else:
            cause = str(error) if isinstance(error, RunError | InputError) else traceback.format_exc()
            self._start_save()  # the learner may be well, whatever else has failed
            wait(filter(None, [self._saving]), LAST_SAVE_SECONDS)
        self._record_failure(cause)
        return cause

    def _abort(self, cause: str) -> None:
        self.folder.notice(f"the run failed: {cause}")
        self._record_failure(cause)

    def _record_failure(self, cause: str) -> None:
        with suppress(OSError):
            self.folder.free_reserve()
            summary = self._summary("failed", self._line(), error=cause)
            self._control.publish(summary)
            self.folder.write_summary(summary)
            self.folder.log(f"failed: {cause}")

    def _advance(self) -> None:
        before, now = self.snapshot, self._system.advance()
        self.snapshot = now
        self._watchdog.see(now, self._halted)
        self._up = self._up or bool(now.actors and not now.down)
        if "learner" in before.down and now.restarts > self._past.totals.restarts:
            self._next_save = min(self._next_save, self._seconds() + SAVE_AFTER_RESTART_SECONDS)
        if now.replay.evicted_early > self._past.totals.evicted_early and not self._evicting:
            self._evicting = True
            self.folder.notice(
                f"the replay's frames fill replay.max_bytes={self.config.replay.max_bytes:_}, so it evicts "
                f"early: it holds {now.replay.size:,} of {self.config.replay.capacity:,} transitions"
            )
        score = self._scorer.collect()
        if score or (self._seconds() >= self._next_log and self._up):
            self._log("running", score)
        elif self._seconds() >= self._next_display:
            self._show("running", self._line(), logged=False)

    def _show(self, status: str, line: Line, logged: bool, **ending: str) -> Line:
        self._progress.show(line, logged)
        summary = self._summary(status, line, **ending)
        self._control.publish(summary)
        return summary

    def _totals(self, updates: int) -> Totals:
        return self.snapshot.totals(
            self._past.totals, self._seconds(), updates, self.config.learner.batch_size
        )

    def _start_save(self) -> None:
        self._next_save = self._seconds() + self.config.checkpoint.every_seconds
        self._saving = self.keeper.save(self._system.sources(), self._totals)

    def _collect_save(self) -> bool:
        """Whether a checkpoint has just been completed. Raises what kept it from the disk."""
        if self._saving is None or not self._saving.done():
            return False
        saving, self._saving = self._saving, None
        try:
            saving.result()
        except RoleDown:
            self._next_save = 0.0
            return False
        return True

    def _await_save(self) -> bool:
        while self._saving is not None and not wait([self._saving], DISPLAY_SECONDS).done:
            self.snapshot = self._system.advance()  # a role that hangs is found here
            self._watchdog.check()
        return self._collect_save()

    def _line(self) -> Line:
        self._next_display = self._seconds() + DISPLAY_SECONDS
        now, latest = self.snapshot, self._scorer.latest
        line = self._meter.line(self._totals(now.learner.updates), now)
        return line | {"eval_score": latest and latest.mean}

    def _log(self, status: str, score: Score | None = None, **ending: str) -> Line:
        self._next_log = self._seconds() + self.config.log_seconds
        line = self._line()
        summary = self._show(status, line, logged=True, **ending)
        self.folder.append_metrics(line | ({"evaluation": score._asdict()} if score else {}))
        for logger in self._loggers:
            logger.add({name: value for name, value in line.items() if name != "eval_score"}, line["frames"])
            if score:
                logger.add({"eval_score": score.mean}, score.frames)
        self.folder.write_summary(summary)
        return summary

    def _summary(self, status: str, line: Line, **ending: str) -> Line:
        latest, best = self._scorer.latest, self._scorer.best
        summary = {"format": FORMAT, "run": str(self.folder.path), "status": status, **ending, **line}
        return summary | {
            "evaluation": latest and latest._asdict(),
            "best_evaluation": best and best._asdict(),
        }

    def _farewell(self, summary: Line) -> str:
        reason, latest = summary["stopped_by"], self._scorer.latest
        text = "Interrupted" if reason == "signal" else f"Reached stop.{reason}"
        text += f" after {summary['seconds']:,.0f} s and {summary['frames']:,} frames."
        if not summary["updates"]:
            start = "its first rollout" if self.config.method.on_policy else "replay.warmup"
            text += f" The policy is untrained: the run ended within {start}."
        if latest:
            text += f" Score {latest.mean:,.1f} over {len(latest.scores)} games."
        text += f" Saved in {self.folder.path}"
        return text + ("; `apexq resume` goes on from there." if reason == "signal" else "")
