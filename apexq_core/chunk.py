"""The chunk: consecutive steps of one environment, decodable alone.

A chunk has `length` rows. Its frames are the `stack - 1` before the first row, one for each row, and the
`n_step` after the last, compressed as one zstd block. A row is a transition unless its `span` is 0:
the last frame of an episode has no action, and an environment's first chunk may begin before its first step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
import zstandard

from apexq_core.sequences import Sequences

if TYPE_CHECKING:
    from apexq_core.config import Config

ROW = np.dtype(
    [
        ("reward", np.float32),  # discounted sum of the clipped rewards of `span` steps
        ("discount", np.float32),  # gamma**span, or 0 after termination
        ("version", np.uint32),  # updates behind the weights that chose the action, modulo 2**32
        ("action", np.uint16),
        ("span", np.uint8),  # steps to the next state
        ("depth", np.uint8),  # frames of the state's stack that belong to this episode
    ]
)
# For on-policy methods: the log-probability with which the actor drew the action.
ROLLOUT_ROW = np.dtype([*ROW.descr, ("log_prob", np.float32)])


@dataclass(frozen=True)
class Layout:
    length: int
    stack: int
    n_step: int
    appendix: int = 0  # frames after those that were played, which hold a recurrent network's memories

    @classmethod
    def of(cls, config: "Config", stack: int, frame_bytes: int = 0) -> Self:
        """Without `frame_bytes` it leaves out any appendix."""
        appendix = 0
        if config.recurrent and frame_bytes:
            appendix = len((sequences := Sequences.of(config)).starts) * sequences.memory_frames(frame_bytes)
        return cls(config.actors.chunk_length, stack, config.lookahead, appendix)

    @property
    def played(self) -> int:
        return self.stack - 1 + self.length + self.n_step

    @property
    def frames(self) -> int:
        return self.played + self.appendix

    def stacks(self, position: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For the rows at `position` [...], the chunk's frames that make up the state and the next
        state: [..., 2, stack], with -1 for padding."""
        ahead = np.stack([np.zeros_like(rows["span"]), rows["span"]], axis=-1).astype(np.int64)[..., None]
        place = np.arange(self.stack)
        real = place >= self.stack - rows["depth"][..., None, None].astype(np.int64) - ahead
        return np.where(real, position[..., None, None] + ahead + place, -1)

    def in_buffer(self, slot: np.ndarray, places: np.ndarray) -> np.ndarray:
        """`stacks` as indices of a buffer that holds a frame of padding, and then a chunk in each slot."""
        return np.where(places < 0, 0, 1 + slot[..., None, None] * self.frames + places)


@dataclass(frozen=True)
class Blocks:
    """Compressed blocks end to end, so that a call carries two buffers however many chunks it has."""

    data: bytes
    ends: np.ndarray

    @classmethod
    def join(cls, blocks: Sequence[bytes]) -> Self:
        return cls(b"".join(blocks), np.cumsum([len(block) for block in blocks], dtype=np.int64))

    def split(self) -> list[bytes]:
        return [self.data[start:end] for start, end in pairwise([0, *self.ends.tolist()])]

    def __len__(self) -> int:
        return len(self.ends)


@dataclass(frozen=True)
class Chunks:
    """K chunks on their way from an actor to the replay."""

    blocks: Blocks
    rows: np.ndarray  # [K, length] of the method's row
    td_error: np.ndarray  # [K, length] first priorities

    @property
    def transitions(self) -> int:
        return int(np.count_nonzero(self.rows["span"]))


class Codec:
    """Compresses and decodes the frames of chunks. One for each thread."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def compress(self, frames: np.ndarray) -> bytes:
        return self._compressor.compress(np.ascontiguousarray(frames).data)

    def decode(self, block: bytes, out: np.ndarray) -> None:
        """Fill `out` with the block's first frames; later ones are not decoded."""
        if self._decompressor.stream_reader(block).readinto(out.data) != out.nbytes:
            raise ValueError("a chunk holds fewer frames than its layout says")
