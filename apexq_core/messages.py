"""What the roles say to each other and to the driver, apart from chunks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from apexq_core.chunk import Blocks

Arrays = dict[str, np.ndarray]
Figures = dict[str, float | None]  # each goes into the metrics under its name


class Version(NamedTuple):
    """Compare with `!=`: a restored learner goes back in updates, and actors must follow it."""

    incarnation: int
    update: int


@dataclass(frozen=True)
class Weights:
    version: Version
    arrays: Arrays


class Broadcast(NamedTuple):
    """Weights for actors. A part is None if it has not changed, or if no actor uses it."""

    online: Weights | None = None
    target: Weights | None = None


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
class Windows(Batches):
    """In place of batches, W runs of L consecutive rows: [W, L], with one weight [W, 1] for each.

    One that reaches the end of its chunk is filled up with rows that are no transitions.
    """

    updates: int  # to make from them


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
class Rollout:
    """Chunks that are trained on together, once."""

    blocks: Blocks
    rows: np.ndarray  # [K, length] of chunk.ROLLOUT_ROW
    inserted: int  # transitions, over the run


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
    env_errors: int = 0
    last_error: str = ""
    scores: list[float] = field(default_factory=list)  # of the latest episodes, unclipped
    update: int | None = None  # of the weights that it plays with
    logged: list[Mapping[str, float]] = field(default_factory=list)  # env.log_info, of the latest episodes


@dataclass(frozen=True)
class EvaluatorStats:
    """Of the evaluation under way, or the last."""

    episodes: int = 0
    finished: int = 0
    env_steps: int = 0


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
    figures: Figures = field(default_factory=dict)


@dataclass(frozen=True)
class LearnerStats:
    updates: int = 0
    figures: Figures = field(default_factory=dict)  # of the latest work
