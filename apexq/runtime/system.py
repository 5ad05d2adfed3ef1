"""What the driver needs from the roles, whether they run on Ray or in its own process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

from apexq.storage.records import Totals
from apexq_core.config import Config
from apexq_core.messages import ActorStats, Cut, EvaluatorStats, LearnerStats, Page, ReplayStats, Weights

_REPLAY_TOTALS = ("inserted", "past_warmup", "dropped_priorities", "evicted_early", "stale")


class RoleDown(Exception):
    """The role is starting or has just failed. The system is seeing to it: ask again later."""


class ActorPlace(NamedTuple):
    """What the system knows of an actor's process."""

    name: str
    restarts: int
    waited_seconds: float


@dataclass(frozen=True)
class Snapshot:
    """Counts are totals over the run, resumes included."""

    actors: list[ActorStats] = field(default_factory=list)  # those that are playing
    places: list[ActorPlace] = field(default_factory=list)  # of those, where each is a process
    actors_wanted: int = 0
    retired: ActorStats = field(default_factory=ActorStats)  # the sums of those that are no more
    replay: ReplayStats = field(default_factory=ReplayStats)
    learner: LearnerStats = field(default_factory=LearnerStats)
    evaluator: EvaluatorStats = field(default_factory=EvaluatorStats)
    actor_beats: int = 0  # moves while any actor plays, even if it has nothing to send yet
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

    @property
    def env_errors(self) -> int:
        return sum(actor.env_errors for actor in (self.retired, *self.actors))

    @classmethod
    def starting(cls, past: Totals) -> Self:
        return cls(
            retired=ActorStats(past.env_steps, past.episodes, past.env_errors),
            replay=ReplayStats(**{name: getattr(past, name) for name in _REPLAY_TOTALS}),
            learner=LearnerStats(past.updates),
            restarts=past.restarts,
            incarnation=past.incarnation + 1,
            down=("replay", "learner"),
        )

    def totals(self, past: Totals, seconds: float, updates: int, batch_size: int) -> Totals:
        """Of a system that started from `past`. A resume may have changed the batch size."""
        return Totals(
            seconds,
            updates=updates,
            samples=past.samples + (updates - past.updates) * batch_size,
            **{
                name: getattr(self, name)
                for name in ("env_steps", "episodes", "env_errors", "restarts", "incarnation")
            },
            **{name: getattr(self.replay, name) for name in _REPLAY_TOTALS},
        )


class Played(NamedTuple):
    scores: list[float]
    cpu_seconds: float


class Sources(NamedTuple):
    """What a checkpoint is read from. Any thread may call these, and each may raise RoleDown."""

    state: Callable[[], Weights]
    cut: Callable[[], Cut]
    page: Callable[[int, int], Page]


class System(Protocol):
    """Any method raises RunError if a role has failed for good."""

    def advance(self) -> Snapshot:
        """Let the roles work for a moment."""

    def scale(self, config: Config) -> None:
        """Change the number of actors, and perhaps of their environments. Any that fit nowhere wait."""

    def halt(self) -> Snapshot:
        """End playing and training. Evaluation goes on, and the weights can still be read."""

    def policy(self) -> Weights:
        """May raise RoleDown."""

    def sources(self) -> Sources: ...

    def evaluate(self, policy: Weights, episodes: int) -> None:
        """Start an evaluation, in place of any that is under way."""

    def played(self) -> Played | None:
        """The result of the evaluation, once, when it is done."""
