"""What the driver needs from the roles, whether they run on Ray or in its own process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from apexq_core.messages import ActorStats, Cut, LearnerStats, Page, ReplayStats, Weights


class RoleDown(Exception):
    """The role is starting or has just failed. The system is seeing to it: ask again later."""


@dataclass(frozen=True)
class Snapshot:
    """Counts are totals over the run, resumes included."""

    actors: list[ActorStats] = field(default_factory=list)  # those that are playing
    actors_wanted: int = 0
    retired: ActorStats = field(default_factory=ActorStats)  # the sums of those that are no more
    replay: ReplayStats = field(default_factory=ReplayStats)
    learner: LearnerStats = field(default_factory=LearnerStats)
    actor_wait_seconds: float = 0.0  # the mean over actors
    learner_wait_seconds: float = 0.0
    restarts: int = 0
    incarnation: int = 0  # the highest that a role has drawn its seeds with
    down: tuple[str, ...] = ()  # of the replay and the learner, those that are starting

    @property
    def env_steps(self) -> int:
        return sum(actor.env_steps for actor in (self.retired, *self.actors))

    @property
    def episodes(self) -> int:
        return sum(actor.episodes for actor in (self.retired, *self.actors))


class Totals(NamedTuple):
    """The counters that a checkpoint carries into a resumed run."""

    seconds: float = 0.0
    env_steps: int = 0
    episodes: int = 0
    updates: int = 0
    samples: int = 0
    inserted: int = 0
    past_warmup: int = 0
    dropped_priorities: int = 0
    evicted_early: int = 0
    restarts: int = 0
    incarnation: int = -1
    stale: int = 0

    def snapshot(self) -> Snapshot:
        """Where a system starts from."""
        return Snapshot(
            retired=ActorStats(self.env_steps, self.episodes),
            replay=ReplayStats(
                inserted=self.inserted,
                past_warmup=self.past_warmup,
                dropped_priorities=self.dropped_priorities,
                evicted_early=self.evicted_early,
                stale=self.stale,
            ),
            learner=LearnerStats(self.updates),
            restarts=self.restarts,
            incarnation=self.incarnation + 1,
            down=("replay", "learner"),
        )

    def after(self, seconds: float, now: Snapshot, batch_size: int) -> "Totals":
        """The totals of a system that started from these. A resume may have changed the batch size."""
        replay = now.replay
        return Totals(
            seconds,
            now.env_steps,
            now.episodes,
            now.learner.updates,
            self.samples + (now.learner.updates - self.updates) * batch_size,
            replay.inserted,
            replay.past_warmup,
            replay.dropped_priorities,
            replay.evicted_early,
            now.restarts,
            now.incarnation,
            replay.stale,
        )


class Played(NamedTuple):
    scores: list[float]
    cpu_seconds: float


class Score(NamedTuple):
    mean: float
    scores: list[float]
    updates: int  # this, frames and seconds: when the weights were taken
    frames: int
    seconds: float


class Sources(NamedTuple):
    """What a checkpoint is read from. Any thread may call these, and each may raise RoleDown."""

    state: Callable[[], Weights]
    cut: Callable[[], Cut]
    page: Callable[[int, int], Page]


class System(Protocol):
    """Any method raises RunError if a role has failed for good."""

    def advance(self) -> Snapshot:
        """Let the roles work for a moment."""

    def scale(self, count: int) -> None:
        """Change the number of actors. Those that fit nowhere join when there is room."""

    def export(self, run: str, line: dict[str, Any]) -> None:
        """Offer a line of metrics to whatever monitors the system."""

    def halt(self) -> Snapshot:
        """End playing and training. Evaluation goes on, and the weights can still be read."""

    def policy(self) -> Weights:
        """May raise RoleDown."""

    def sources(self) -> Sources: ...

    def evaluate(self, policy: Weights, episodes: int) -> None:
        """Start an evaluation, in place of any that is under way."""

    def played(self) -> Played | None:
        """The result of the evaluation, once, when it is done."""
