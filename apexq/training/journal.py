"""Tells every sink what the run is doing."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np

from apexq.monitoring.dashboard import Link
from apexq.monitoring.metrics import Meter
from apexq.monitoring.ray_gauges import Gauges
from apexq.monitoring.tensorboard_log import Events
from apexq.monitoring.terminal import Progress
from apexq.monitoring.wandb_log import WeightsAndBiases
from apexq.storage.records import Line, Score
from apexq.storage.tensor_files import FORMAT
from apexq.training.control import Control
from apexq.training.run import Run
from apexq.training.scorer import Scorer

DISPLAY_SECONDS = 0.5

Callback = Callable[[Line], object]


class Listener:
    """A user's callback, which stops the run by returning True or by raising."""

    def __init__(self, callback: Callback | None) -> None:
        self._callback, self.stops = callback, False
        self.error: Exception | None = None  # for the caller, once the run is saved

    def tell(self, line: Line) -> None:
        if self._callback is None or self.stops:
            return
        try:
            answer = self._callback(copy.deepcopy(line))
        except Exception as error:
            self.error, answer = error, True
        self.stops = isinstance(answer, bool | np.bool_) and bool(answer)


class Journal:
    def __init__(
        self, run: Run, scorer: Scorer, progress: Progress, control: Control, listener: Listener
    ) -> None:
        self._listener = listener
        self._run, self._scorer, self._progress, self._control = run, scorer, progress, control
        self._meter, self._link = Meter(run.config), Link(run.folder, control.run_id)
        self._gauges = Gauges(control.run_id) if run.config.runtime == "ray" else None
        self._loggers: list[Events | WeightsAndBiases] = []
        self._next_display = 0.0
        self._next_log: float | None = None  # until the roles are up
        self._told: set[object] = set()

    def open(self, stack: ExitStack) -> None:
        run = self._run
        self._loggers = [Events(run.folder, run.frames)]
        if run.config.wandb_project is not None:
            self._loggers.append(stack.enter_context(WeightsAndBiases(run.config, run.folder.path)))

    def note(self, score: Score | None) -> None:
        """Call often."""
        run = self._run
        self._notices()
        if self._next_log is None and run.now.actors and not run.now.down:
            self._next_log = 0.0
        if score or (self._next_log is not None and run.seconds >= self._next_log):
            self.log("running", score)
        elif run.seconds >= self._next_display:
            self._show("running", self._line(), logged=False)

    def log(self, status: str, score: Score | None = None, **ending: str) -> Line:
        """Returns the summary."""
        run, line = self._run, self._line()
        self._next_log = run.seconds + run.config.log_seconds
        summary = self._show(status, line, logged=True, **ending)
        run.folder.metrics.append(recorded := line | ({"evaluation": score._asdict()} if score else {}))
        for logger in self._loggers:
            logger.add({name: value for name, value in line.items() if name != "eval_score"}, line["frames"])
            if score:
                logger.add({"eval_score": score.mean}, score.frames)
        run.folder.write_summary(summary)
        self._listener.tell(recorded)
        return summary

    def record_failure(self, cause: str) -> None:
        folder = self._run.folder
        with suppress(OSError):
            folder.free_reserve()
            summary = self._summary("failed", self._line(), error=cause)
            self._control.publish(summary)
            folder.write_summary(summary)
            folder.log(f"failed: {cause}")

    def _notices(self) -> None:
        run, replay = self._run, self._run.config.replay
        if run.now.replay.evicted_early > run.past.totals.evicted_early:
            self._tell_once(
                "evicting",
                f"the replay's frames fill replay.max_bytes={replay.max_bytes:_}, so it evicts early: "
                f"it holds {run.now.replay.size:,} of {replay.capacity:,} transitions",
            )
        for error in (actor.last_error for actor in run.now.actors if actor.last_error):
            text = f"an environment raised {error}; it was replaced (env_errors={run.now.env_errors})"
            self._tell_once(len(str(run.now.env_errors)), text)  # at each power of ten

    def _tell_once(self, topic: object, text: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            self._run.folder.notice(text)

    def _line(self) -> Line:
        run, latest = self._run, self._scorer.latest
        self._next_display = run.seconds + DISPLAY_SECONDS
        line = self._meter.line(run.totals(run.now.learner.updates), run.now)
        return line | {"eval_score": latest and latest.mean}

    def _show(self, status: str, line: Line, logged: bool, **ending: str) -> Line:
        summary, evaluator = self._summary(status, line, **ending), self._run.now.evaluator
        under_way = {"evaluating": vars(evaluator) | {"confirming": self._scorer.confirming}}
        live = summary | under_way if self._scorer.busy and status == "running" else summary
        self._progress.show(live, logged)
        extra = {"each_actor": self._meter.each_actor(), **self._run.addresses} if status == "running" else {}
        self._control.publish(live | extra)
        self._link.follow()
        if self._gauges is not None:
            self._gauges.set(line)
        return summary

    def _summary(self, status: str, line: Line, **ending: str) -> Line:
        latest, best = self._scorer.latest, self._scorer.best
        summary = {"format": FORMAT, "run": str(self._run.folder.path), "status": status, **ending, **line}
        if self._run.copier.trouble and status == "running":
            summary["copy"] = self._run.copier.trouble
        return summary | {
            "evaluation": latest and latest._asdict(),
            "best_evaluation": best and best._asdict(),
        }
