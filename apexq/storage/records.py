"""The counts and scores that a run folder keeps."""

from typing import Any, NamedTuple

Line = dict[str, Any]  # of metrics, or a summary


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
    env_errors: int = 0


class Score(NamedTuple):
    mean: float
    scores: list[float]
    updates: int  # this, frames and seconds: when the weights were taken
    frames: int
    seconds: float
