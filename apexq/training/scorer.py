"""Decides when to evaluate, confirms `stop.score`, and keeps the best policy."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from apexq.runtime.system import RoleDown, Snapshot, System
from apexq.storage.checkpoints import Checkpoints
from apexq.storage.records import Score
from apexq.training.resuming import Past
from apexq_core.config import Config
from apexq_core.messages import Weights


@dataclass(frozen=True)
class _Trial:
    policy: Weights
    frames: int
    seconds: float
    confirming: bool = False


class Scorer:
    def __init__(
        self,
        config: Config,
        system: System,
        checkpoints: Checkpoints,
        cores: int,
        clock: Callable[[], float],
        past: Past,
    ) -> None:
        self._config, self._system, self._checkpoints, self._clock = config, system, checkpoints, clock
        self._cores_allowed = config.eval.time_share * cores
        self._trial: _Trial | None = None
        self._due_seconds = 0.0
        self.latest, self.best = past.latest, past.best
        self.reached = False

    @property
    def busy(self) -> bool:
        return self._trial is not None

    def start_if_due(self, snapshot: Snapshot) -> None:
        due = self._cores_allowed and self._clock() >= self._due_seconds
        if due and not self.busy and snapshot.learner.updates > (self.latest.updates if self.latest else 0):
            self.start(snapshot)

    def start(self, snapshot: Snapshot) -> bool:
        """Evaluate the current weights, in place of any under way. False if the learner is down."""
        try:
            self._trial = _Trial(
                self._system.policy(), snapshot.env_steps * self._config.env.frame_skip, self._clock()
            )
        except RoleDown:
            return False
        self._system.evaluate(self._trial.policy, self._config.eval.episodes)
        return True

    def collect(self) -> Score | None:
        """A new score, if there is one. Where it had to be confirmed, only the fresh games count."""
        trial, goal = self._trial, self._config.stop.score
        if trial is None or (played := self._system.played()) is None:
            return None
        mean = fmean(played.scores)
        met = goal is not None and mean >= goal
        if not trial.confirming and self._cores_allowed:
            self._due_seconds = trial.seconds + played.cpu_seconds / self._cores_allowed
        if met and not trial.confirming:
            self._trial = _Trial(trial.policy, trial.frames, trial.seconds, confirming=True)
            self._system.evaluate(trial.policy, self._config.eval.confirm_episodes)
            return None
        self._trial, self.reached = None, met
        self.latest = Score(
            mean, played.scores, trial.policy.version.update, trial.frames, round(trial.seconds, 2)
        )
        if self.best is None or mean >= self.best.mean:
            self.best = self.latest
            self._checkpoints.save_best(trial.policy, self.latest)
        return self.latest
