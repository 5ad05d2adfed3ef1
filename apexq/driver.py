"""Runs a training job: starts the roles, records what they do, saves, and stops them."""

import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict

from apexq.events import Events
from apexq.interrupts import Interrupts
from apexq.machine import Machine, keep_freed_memory
from apexq.metrics import Line, Meter
from apexq.progress import Progress
from apexq.run_folder import FORMAT, RunFolder
from apexq.scoring import Score, Scorer
from apexq.system import Snapshot, System
from apexq_core.config import FRAME_SKIP, Config
from apexq_core.errors import RunError
from apexq_core.task import Task

DISPLAY_SECONDS = 0.5


def run(
    config: Config,
    task: Task,
    folder: RunFolder,
    machine: Machine,
    address: str | None = None,
    quiet: bool = False,
) -> Line:
    """Train until a `stop` setting is reached, and return the summary."""
    started, progress = time.monotonic(), Progress(config, quiet)
    with Interrupts() as interrupts, ExitStack() as stack:
        progress.begin(folder.path)
        try:
            system = stack.enter_context(_system(config, task, machine, address))
        except BaseException:
            folder.discard()
            raise
        interrupts.install()
        events = stack.enter_context(closing(Events(folder.path)))
        cores = 1 if config.runtime == "serial" else machine.cores
        scorer = Scorer(config, system, folder, cores, started)
        return _Driver(config, system, folder, scorer, progress, events, interrupts, started).run()


@contextmanager
def _system(config: Config, task: Task, machine: Machine, address: str | None) -> Iterator[System]:
    if config.runtime == "serial":
        from apexq.serial import SerialSystem, torch_threads

        keep_freed_memory()
        with torch_threads(config.learner.threads):
            yield SerialSystem(config, task)
        return
    from apexq.ray_start import ray_session

    with ray_session(config, machine, address) as environ:
        from apexq.ray_system import RaySystem, check_cluster

        check_cluster(config)
        system = RaySystem(config, task, environ)
        try:
            yield system
        finally:
            system.close()


class _Driver:
    def __init__(
        self,
        config: Config,
        system: System,
        folder: RunFolder,
        scorer: Scorer,
        progress: Progress,
        events: Events,
        interrupts: Interrupts,
        started: float,
    ) -> None:
        self._config, self._system, self._folder, self._scorer = config, system, folder, scorer
        self._progress, self._events, self._interrupts, self._started = progress, events, interrupts, started
        self._meter = Meter(config)
        self._snapshot = Snapshot()
        self._next_display = self._next_log = 0.0

    def run(self) -> Line:
        try:
            reason = self._train()
            self._system.halt()
            self._save()
            if reason in ("frames", "minutes"):
                self._final_evaluation()
            self._snapshot = self._system.advance()
            summary = self._log("interrupted" if reason == "signal" else "finished", stopped_by=reason)
        except Exception as error:
            cause = str(error) if isinstance(error, RunError | OSError) else traceback.format_exc()
            with suppress(RunError, OSError):  # the learner may be well, whatever else has failed
                self._save()
            with suppress(OSError):
                self._log("failed", error=cause)
            raise RunError(cause) from error
        finally:
            self._progress.close()
        self._progress.say(self._farewell(summary))
        return summary

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _train(self) -> str:
        period = self._config.checkpoint.every_seconds
        next_checkpoint = self._seconds + period
        while (reason := self._stop_reason()) is None:
            self._scorer.start_if_due(self._snapshot)
            self._advance()
            if self._seconds >= next_checkpoint and self._snapshot.learner.updates:
                self._save()
                next_checkpoint = self._seconds + period
        return reason

    def _stop_reason(self) -> str | None:
        stop = self._config.stop
        if self._interrupts.received:
            return "signal"
        if self._scorer.reached:
            return "score"
        if stop.frames is not None and self._snapshot.env_steps * FRAME_SKIP >= stop.frames:
            return "frames"
        if stop.minutes is not None and self._seconds >= stop.minutes * 60:
            return "minutes"
        return None

    def _final_evaluation(self) -> None:
        self._progress.say("Training is done and saved. Evaluating the final policy.")
        self._scorer.start(self._snapshot)
        while self._scorer.busy and not self._interrupts.received:
            self._advance()

    def _advance(self) -> None:
        self._snapshot = self._system.advance()
        score = self._scorer.collect()
        if score or (self._seconds >= self._next_log and self._snapshot.actors):
            self._log("running", score)
        elif self._seconds >= self._next_display:
            self._progress.show(self._line(), logged=False)

    def _save(self) -> None:
        self._folder.save_checkpoint(self._system.state(), self._config.checkpoint.keep)

    def _line(self) -> Line:
        self._next_display = self._seconds + DISPLAY_SECONDS
        latest = self._scorer.latest
        return self._meter.line(self._seconds, self._snapshot) | {"eval_score": latest and latest.mean}

    def _log(self, status: str, score: Score | None = None, **ending: str) -> Line:
        self._next_log = self._seconds + self._config.log_seconds
        line, latest, best = self._line(), self._scorer.latest, self._scorer.best
        self._progress.show(line, logged=True)
        self._folder.append_metrics(line | ({"evaluation": asdict(score)} if score else {}))
        self._events.add(
            {name: value for name, value in line.items() if name != "eval_score"}, line["frames"]
        )
        if score:
            self._events.add({"eval_score": score.mean}, score.frames)
        summary = {"format": FORMAT, "run": str(self._folder.path), "status": status, **ending, **line}
        summary |= {"evaluation": latest and asdict(latest), "best_evaluation": best and asdict(best)}
        self._folder.write_summary(summary)
        return summary

    def _farewell(self, summary: Line) -> str:
        reason, latest = summary["stopped_by"], self._scorer.latest
        text = "Interrupted" if reason == "signal" else f"Reached stop.{reason}"
        text += f" after {summary['seconds']:,.0f} s and {summary['frames']:,} frames."
        if not summary["updates"]:
            text += " The policy is untrained: the run ended within replay.warmup."
        if latest:
            text += f" Score {latest.mean:,.1f} over {len(latest.scores)} games."
        return f"{text} Saved in {self._folder.path}"
