"""What the driver needs from the roles, whether they run on Ray or in its own process."""

from dataclasses import dataclass, field
from typing import Protocol

from apexq_core.messages import ActorStats, LearnerStats, ReplayStats, Weights


@dataclass(frozen=True)
class Snapshot:
    """Totals since the start of the run."""

    actors: list[ActorStats] = field(default_factory=list)
    replay: ReplayStats = field(default_factory=ReplayStats)
    learner: LearnerStats = field(default_factory=LearnerStats)
    actor_wait_seconds: float = 0.0  # the mean over actors
    learner_wait_seconds: float = 0.0

    @property
    def env_steps(self) -> int:
        return sum(actor.env_steps for actor in self.actors)


@dataclass(frozen=True)
class Played:
    scores: list[float]
    cpu_seconds: float


class System(Protocol):
    """Any method raises RunError if a role has failed."""

    def advance(self) -> Snapshot:
        """Let the roles work for a moment."""

    def halt(self) -> None:
        """End playing and training. Evaluation goes on, and the weights can still be read."""

    def policy(self) -> Weights: ...

    def state(self) -> Weights: ...

    def evaluate(self, policy: Weights, episodes: int) -> None:
        """Start an evaluation, in place of any that is under way."""

    def played(self) -> Played | None:
        """The result of the evaluation, once, when it is done."""
