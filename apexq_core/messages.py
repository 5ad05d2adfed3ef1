"""What the roles say to each other and to the driver, apart from chunks."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from apexq_core.chunk import Blocks

Arrays = dict[str, np.ndarray]


class Version(NamedTuple):
    """Compare with `!=`: a restored learner goes back in updates, and actors must follow it."""

    incarnation: int
    update: int


@dataclass(frozen=True)
class Weights:
    version: Version
    arrays: Arrays


@dataclass(frozen=True)
class Priorities:
    epoch: int  # of the replay that drew the samples
    ids: np.ndarray
    td_error: np.ndarray


@dataclass(frozen=True)
class Request:
    """The learner's side of an exchange."""

    epoch: int | None  # of the replay that the mirror follows
    cursor: int  # the first chunk that the mirror lacks
    updates: int  # sets β
    priorities: list[Priorities]
    frame_bytes: int = 84 * 84  # decoded; sets the size of a page


@dataclass(frozen=True)
class Batches:
    """K batches of B samples. An id is the chunk's number times the chunk length, plus the row."""

    ids: np.ndarray  # [K, B]
    rows: np.ndarray  # [K, B] of chunk.ROW
    weight: np.ndarray  # [K, B] importance weights


@dataclass(frozen=True)
class Reply:
    """Chunks `first`, `first + 1`, ... for the mirror, and batches that are valid once those are in it."""

    epoch: int
    first: int
    blocks: Blocks
    batches: Batches | None
    oldest: int  # the chunks before this one are evicted
    inserted: int = 0  # transitions, over the run


@dataclass(frozen=True)
class Cut:
    """What changes in a replay between checkpoints, apart from new chunks."""

    oldest: int
    td_error: np.ndarray  # [K, length] priorities of chunks `oldest`, `oldest + 1`, ...
    random_state: dict[str, Any]

    @property
    def head(self) -> int:
        return self.oldest + len(self.td_error)


@dataclass(frozen=True)
class Page:
    """Chunks `first`, `first + 1`, ... for a checkpoint."""

    first: int
    blocks: Blocks
    rows: np.ndarray  # [K, length] of chunk.ROW


@dataclass(frozen=True)
class ActorStats:
    env_steps: int = 0
    episodes: int = 0
    scores: list[float] = field(default_factory=list)  # of the latest games, unclipped
    update: int | None = None  # of the weights that it plays with


@dataclass(frozen=True)
class ReplayStats:
    size: int = 0
    nbytes: int = 0
    warm: bool = False
    learner_behind: bool = False  # so that actors may not insert
    # Totals over the run:
    inserted: int = 0
    past_warmup: int = 0  # transitions that came while the replay was warm
    dropped_priorities: int = 0
    evicted_early: int = 0  # transitions that went to hold replay.max_bytes
    stale: int = 0  # transitions of rollouts that came too late for rollout.max_lag
    rollout_lag: int | None = None  # the most in the latest rollout


@dataclass(frozen=True)
class LearnerStats:
    """The means are over the latest work."""

    updates: int = 0
    loss: float | None = None
    mean_q: float | None = None
    grad_norm: float | None = None
    sample_age_updates: float | None = None  # updates since the weights that played the samples
    # Of the latest rollout:
    kl: float | None = None
    clip_fraction: float | None = None
    entropy: float | None = None
    explained_variance: float | None = None
