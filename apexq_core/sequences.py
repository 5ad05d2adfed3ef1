"""Where a chunk's sequences lie, for a recurrent network.

One starts every half length, so they overlap, but within one chunk, which holds each frame once. The actor's
memory at the start of each burn-in follows the chunk's frames, as bytes that fill whole frames.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from apexq_core.config import Config, NetworkConfig


def memory_size(config: "NetworkConfig") -> int:
    """In float32 numbers."""
    return 2 * config.hidden + 2


@dataclass(frozen=True)
class Sequences:
    length: int
    burn_in: int
    chunk_length: int
    memory_bytes: int
    per_batch: int
    peak_share: float

    @classmethod
    def of(cls, config: "Config") -> Self:
        learner, chunk = config.learner, config.actors.chunk_length
        length = min(learner.sequence, chunk)
        burn_in, per_batch = min(learner.burn_in, chunk), max(1, learner.batch_size // length)
        return cls(length, burn_in, chunk, 4 * memory_size(config.network), per_batch, learner.peak_share)

    @property
    def stride(self) -> int:
        return -(-self.length // 2)

    @property
    def starts(self) -> np.ndarray:
        return np.arange(0, self.chunk_length, self.stride)

    def burned(self, start: np.ndarray) -> np.ndarray:
        """Whether the chunk holds a burn-in before that row."""
        return start >= self.burn_in

    def memory_frames(self, frame_bytes: int) -> int:
        """For each sequence."""
        return -(-self.memory_bytes // frame_bytes)

    def priorities(self, errors: np.ndarray, acted: np.ndarray) -> np.ndarray:
        """[..., length] -> [...]: the mix of the largest and the mean. A replay keeps it with each row of
        the sequence's first stride."""
        sizes = np.abs(errors) * acted
        mean = sizes.sum(axis=-1) / acted.sum(axis=-1).clip(1)
        return self.peak_share * sizes.max(axis=-1) + (1 - self.peak_share) * mean
