"""The log of chunks and their priorities (Schaul et al., 2016). Frames are never decoded here."""

import numpy as np

from apexq_core.chunk import ROW, Blocks, Chunks
from apexq_core.messages import Batches
from replay_server.sum_tree import SumTree

MIN_TD_ERROR = 1e-3  # so that every transition can be drawn again


class Store:
    """Holds the last `slots` chunks. Chunk number c lives in slot `c % slots`."""

    def __init__(self, slots: int, chunk_length: int, alpha: float) -> None:
        self._slots, self._length, self._alpha = slots, chunk_length, alpha
        self._blocks = [b""] * slots
        self._rows = np.zeros(slots * chunk_length, ROW)
        self._tree = SumTree(len(self._rows))
        self._block_bytes = 0
        self.head = 0  # the number of the next chunk
        self.size = 0  # transitions

    @property
    def oldest(self) -> int:
        return max(0, self.head - self._slots)

    @property
    def nbytes(self) -> int:
        """Memory in use: compressed frames, and the filled share of the rows and the tree."""
        filled = (self.head - self.oldest) / self._slots
        return self._block_bytes + round(filled * (self._rows.nbytes + self._tree.nbytes))

    def insert(self, chunks: Chunks) -> None:
        """Append the chunks, evicting the oldest."""
        for number, block in enumerate(chunks.blocks.split(), self.head):
            self._block_bytes += len(block) - len(self._blocks[number % self._slots])
            self._blocks[number % self._slots] = block
        self.head += len(chunks.blocks)
        rows, td_error = chunks.rows[-self._slots :].ravel(), chunks.td_error[-self._slots :].ravel()
        index = np.arange(self.head * self._length - len(rows), self.head * self._length) % len(self._rows)
        self.size += int(np.count_nonzero(rows["span"]) - np.count_nonzero(self._rows["span"][index]))
        self._rows[index] = rows
        self._tree.set(index, self._mass(td_error) * (rows["span"] > 0))

    def blocks(self, first: int, count: int) -> Blocks:
        return Blocks.join([self._blocks[number % self._slots] for number in range(first, first + count)])

    def sample(self, batches: int, batch_size: int, beta: float, rng: np.random.Generator) -> Batches:
        """Each batch has one sample from each of `batch_size` equal shares of the priority mass."""
        quantile = (np.arange(batch_size) + rng.random((batches, batch_size))) / batch_size
        index = self._tree.find(quantile.T.ravel()).reshape(batch_size, batches).T.copy()  # in memory order
        first_id = self.oldest * self._length
        ids = first_id + (index - first_id) % len(self._rows)
        return Batches(ids, self._rows.take(index), importance_weights(self._tree.get(index), beta))

    def reprioritize(self, ids: np.ndarray, td_error: np.ndarray) -> int:
        """Returns the number dropped because their transitions were evicted."""
        live = ids >= self.oldest * self._length
        self._tree.set(ids[live] % len(self._rows), self._mass(td_error[live]))
        return int(live.size - np.count_nonzero(live))

    def _mass(self, td_error: np.ndarray) -> np.ndarray:
        size = np.where(np.isfinite(td_error), np.abs(td_error), 1.0)
        return np.maximum(size, MIN_TD_ERROR, dtype=np.float64) ** self._alpha


def importance_weights(mass: np.ndarray, beta: float) -> np.ndarray:
    """For masses [..., B]; the largest weight of each batch is 1."""
    return ((mass.min(axis=-1, keepdims=True) / mass) ** beta).astype(np.float32)
