"""Decides when to evaluate, confirms `stop.score`, and keeps the best policy."""

from collections import deque
from dataclasses import dataclass, replace
from statistics import fmean

from apexq.runtime.system import RoleDown, System
from apexq.settings import values as settings
from apexq.storage.records import Score
from apexq.training.run import Run
from apexq_core.messages import Weights

MAX_WAITING = 32  # policies for eval.every_frames; while the evaluator is that far behind, no more are taken


@dataclass(frozen=True)
class _Trial:
    policy: Weights
    frames: int
    seconds: float
    second_look: bool = False


class Scorer:
    """A policy that seems to meet the goal, or to beat a best that was judged on more episodes, gets a second
    look on fresh ones. Only those then count."""

    def __init__(self, run: Run, system: System) -> None:
        self._run, self._system, self._config = run, system, run.config.eval
        cores = 1 if run.config.runtime == "serial" else run.machine.cores
        self._cores_allowed = self._config.time_share * cores
        self._trials: deque[_Trial] = deque()  # the first is being played
        self._due = self._second_look_due = 0.0
        self._taken_at = run.frames
        self.latest, self.best = run.past.latest, run.past.best
        self.reached = self._ending = False

    @property
    def busy(self) -> bool:
        return bool(self._trials)

    @property
    def confirming(self) -> bool:
        return self.busy and self._trials[0].second_look

    def start_if_due(self) -> None:
        run = self._run
        if every := self._config.every_frames:
            due = run.frames // every > self._taken_at // every and len(self._trials) < MAX_WAITING
        else:
            trained = run.now.learner.updates > (self.latest.updates if self.latest else 0)
            due = bool(self._cores_allowed) and run.seconds >= self._due and trained and not self.busy
        if due:
            self._take()

    def start_last(self) -> bool:
        """Evaluate the final weights, in place of any that the clock chose. False if the learner is down."""
        self._ending = True
        if not self._config.every_frames:
            self._trials.clear()
        return self._take()

    def collect(self) -> Score | None:
        """A new score, if there is one."""
        if not self.busy or (played := self._system.played()) is None:
            return None
        trial, goal, best = self._trials.popleft(), self._run.config.stop.score, self.best
        score = Score(
            fmean(played.scores),
            played.scores,
            trial.policy.version.update,
            trial.frames,
            round(trial.seconds, 2),
        )
        met, evidence = goal is not None and score.mean >= goal, len(best.scores) if best else 0
        better, enough = best is None or score.mean >= best.mean, len(score.scores) >= evidence
        rested = trial.seconds + played.cpu_seconds / (self._cores_allowed or 1)
        if trial.second_look:
            self._second_look_due = rested
        else:
            self._due = rested
            if met or (
                better and not enough and (self._ending or self._run.seconds >= self._second_look_due)
            ):
                self._trials.appendleft(replace(trial, second_look=True))
                self._system.evaluate(trial.policy, max(evidence, self._config.confirm_episodes * met))
                return None
        self.latest, self.reached = score, self.reached or met
        if enough and (better or (met and len(score.scores) > evidence)):
            self.best = score
            self._run.folder.checkpoints.save_best(trial.policy, score, settings.of(self._run.config))
        if self.busy:
            self._system.evaluate(self._trials[0].policy, self._config.episodes)
        return score

    def _take(self) -> bool:
        try:
            policy = self._system.policy()
        except RoleDown:
            return False
        self._taken_at = self._run.frames
        if not self.busy:
            self._system.evaluate(policy, self._config.episodes)
        self._trials.append(_Trial(policy, self._taken_at, self._run.seconds))
        return True
