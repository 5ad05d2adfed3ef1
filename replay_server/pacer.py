"""Keeps playing and training in step."""

from dataclasses import dataclass


@dataclass
class Pacer:
    """Holds training within `slack` samples of `ratio` per insert. It answers; it never waits.

    The sizes of calls play no part in the rule, so at least one side may always go on.
    """

    ratio: float | None
    warmup: int
    slack: float
    inserted: int = 0
    sampled: int = 0

    @property
    def owed(self) -> float:
        """Samples by which training is behind."""
        return 0.0 if self.ratio is None else (self.inserted - self.warmup) * self.ratio - self.sampled

    def may_insert(self) -> bool:
        return self.owed <= self.slack

    def may_sample(self) -> bool:
        return self.inserted >= self.warmup and self.owed >= -self.slack
