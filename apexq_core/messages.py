"""What the roles say to each other and to the driver, apart from chunks."""

from dataclasses import dataclass, field
from typing import NamedTuple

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


@dataclass(frozen=True)
class ActorStats:
    env_steps: int = 0
    episodes: int = 0
    scores: list[float] = field(default_factory=list)  # of the latest games, unclipped


@dataclass(frozen=True)
class ReplayStats:
    size: int = 0
    nbytes: int = 0
    inserted: int = 0
    dropped_priorities: int = 0


@dataclass(frozen=True)
class LearnerStats:
    """The means are over the latest work."""

    updates: int = 0
    loss: float | None = None
    mean_q: float | None = None
    grad_norm: float | None = None
    sample_age_updates: float | None = None  # updates since the weights that played the samples
