"""The log of chunks and their priorities (Schaul et al., 2016). Frames are never decoded here."""

import math

import numpy as np

from apexq_core.chunk import ROW, Blocks, Chunks
from apexq_core.messages import Batches, Page
from replay_server.sum_tree import SumTree

MIN_TD_ERROR = 1e-3  # so that every transition can be drawn again
PAGE_BYTES = 2**24  # about the most that one call carries, compressed


class Store:
    """Holds the last `slots` chunks, or as many of them as fit `max_bytes`, and at least one.

    Chunk number c lives in slot `c % slots`.
    """

    def __init__(
        self, slots: int, chunk_length: int, alpha: float, max_bytes: int | None = None, row: np.dtype = ROW
    ) -> None:
        self._slots, self._length, self._alpha = slots, chunk_length, alpha
        self._max_bytes = max_bytes or math.inf
        self._blocks = [b""] * slots
        self._rows = np.zeros(slots * chunk_length, row)
        self._tree = SumTree(len(self._rows))
        self._block_bytes = 0
        self.oldest = 0
        self.head = 0  # the number of the next chunk
        self.size = 0  # transitions

    @property
    def nbytes(self) -> int:
        """Memory in use: compressed frames, and the filled share of the rows and the tree."""
        filled = (self.head - self.oldest) / self._slots
        return self._block_bytes + round(filled * (self._rows.nbytes + self._tree.nbytes))

    def insert(self, chunks: Chunks) -> int:
        """Append the chunks, evicting the oldest. Returns the transitions that `max_bytes` evicted."""
        for number, block in enumerate(chunks.blocks.split(), self.head):
            self._put(number, block)
        self.head += len(chunks.blocks)
        self.oldest = max(self.oldest, self.head - self._slots)
        rows, td_error = chunks.rows[-self._slots :], chunks.td_error[-self._slots :]
        self._write(self.head - len(rows), rows, td_error)

        first, size = self.oldest, self.size
        while self._block_bytes > self._max_bytes and self.head - self.oldest > 1:
            self._put(self.oldest, b"")
            self.oldest += 1
        if self.oldest > first:
            shape = (self.oldest - first, self._length)
            self._write(first, np.zeros(shape, self._rows.dtype), np.zeros(shape))
        return size - self.size

    def blocks(self, first: int, end: int) -> Blocks:
        """Those of chunks `first` to `end - 1` that fill one page."""
        blocks, nbytes = [], 0
        for number in range(first, end):
            blocks.append(self._blocks[number % self._slots])
            if (nbytes := nbytes + len(blocks[-1])) >= PAGE_BYTES:
                break
        return Blocks.join(blocks)

    def page(self, first: int, end: int) -> Page:
        """It starts later than `first` if that chunk is evicted."""
        first = max(first, self.oldest)
        blocks = self.blocks(first, end)
        return Page(first, blocks, self._rows.take(self._index(first, len(blocks))))

    def td_errors(self) -> np.ndarray:
        """[chunks, length], oldest first: the errors that would give today's priorities."""
        mass = self._tree.get(self._index(self.oldest, self.head - self.oldest))
        return (mass ** (1 / self._alpha) if self._alpha else mass).astype(np.float32)

    def sample(self, batches: int, batch_size: int, beta: float, rng: np.random.Generator) -> Batches:
        """Each batch has one sample from each of `batch_size` equal shares of the priority mass."""
        quantile = (np.arange(batch_size) + rng.random((batches, batch_size))) / batch_size
        index = self._tree.find(quantile.T.ravel()).reshape(batch_size, batches).T.copy()  # in memory order
        return Batches(
            self._ids(index), self._rows.take(index), importance_weights(self._tree.get(index), beta)
        )

    def sample_windows(
        self, count: int, steps: int, beta: float, rng: np.random.Generator, reach: range | None = None
    ) -> Batches:
        """Chunks are cut into windows of `steps` rows, and one is drawn by the sum of its rows' masses.

        It comes with the rows at `reach` from its first, if those are more than its own.
        """
        slot, position = np.divmod(
            self._tree.find((np.arange(count) + rng.random(count)) / count), self._length
        )
        offsets = np.array(reach or range(steps))
        positions = (position - position % steps)[:, None] + offsets
        index = slot[:, None] * self._length + positions.clip(0, self._length - 1)
        rows = self._rows.take(index)
        rows["span"] *= (inside := (positions >= 0) & (positions < self._length))
        own = (offsets >= 0) & (offsets < steps)
        weight = importance_weights((self._tree.get(index[:, own]) * inside[:, own]).sum(axis=1), beta)
        return Batches(self._ids(index), rows, weight[:, None])

    def reprioritize(self, ids: np.ndarray, td_error: np.ndarray) -> int:
        """Returns the number dropped because their transitions were evicted."""
        live = ids >= self.oldest * self._length
        self._tree.set(ids[live] % len(self._rows), self._mass(td_error[live]))
        return int(live.size - np.count_nonzero(live))

    def _ids(self, index: np.ndarray) -> np.ndarray:
        first_id = self.oldest * self._length
        return first_id + (index - first_id) % len(self._rows)

    def _index(self, first: int, count: int) -> np.ndarray:
        """[count, length] places of the rows of that many chunks."""
        slots = np.arange(first, first + count) % self._slots
        return slots[:, None] * self._length + np.arange(self._length)

    def _put(self, number: int, block: bytes) -> None:
        self._block_bytes += len(block) - len(self._blocks[number % self._slots])
        self._blocks[number % self._slots] = block

    def _write(self, first: int, rows: np.ndarray, td_error: np.ndarray) -> None:
        index, rows = self._index(first, len(rows)).ravel(), rows.ravel()
        self.size += int(np.count_nonzero(rows["span"]) - np.count_nonzero(self._rows["span"][index]))
        self._rows[index] = rows
        self._tree.set(index, self._mass(td_error.ravel()) * (rows["span"] > 0))

    def _mass(self, td_error: np.ndarray) -> np.ndarray:
        size = np.where(np.isfinite(td_error), np.abs(td_error), 1.0)
        return np.maximum(size, MIN_TD_ERROR, dtype=np.float64) ** self._alpha


def importance_weights(mass: np.ndarray, beta: float) -> np.ndarray:
    """For masses [..., B]; the largest weight of each batch is 1."""
    return ((mass.min(axis=-1, keepdims=True) / mass) ** beta).astype(np.float32)
