"""Draws indices in proportion to their mass."""

import numpy as np

FANOUT = 16
TOP = 4096  # a level this short is searched directly


class SumTree:
    """A wide tree, so that NumPy walks a whole batch down it in a few steps.

    Parents are summed afresh from their children, so rounding errors never build up.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while size > TOP:
            size = -(-size // FANOUT)
            self._levels.append(np.zeros(size * FANOUT))
        self._levels.append(np.zeros(size))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    def get(self, index: np.ndarray) -> np.ndarray:
        return self._levels[0][index]

    def set(self, index: np.ndarray, mass: np.ndarray) -> None:
        """Of duplicate indices, the last wins."""
        self._levels[0][index] = mass
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            index = index // FANOUT
            index = index[np.diff(index, prepend=-1) != 0]  # neighbours often share a parent
            parents[index] = np.einsum("ij->i", children.reshape(-1, FANOUT).take(index, axis=0))

    def find(self, quantile: np.ndarray) -> np.ndarray:
        """The index at each fraction [N] of the total mass. Never one without mass."""
        edges = np.concatenate([[0.0], self._levels[-1].cumsum()])
        mass = np.minimum(quantile * edges[-1], np.nextafter(edges[-1], 0))
        index = np.searchsorted(edges, mass, side="right") - 1
        mass -= edges[index]
        each = np.arange(len(index))
        edges = np.zeros((FANOUT + 1, len(index)))
        for level in reversed(self._levels[:-1]):
            children = level.reshape(-1, FANOUT).take(index, axis=0)
            for child in range(FANOUT):  # several times faster than cumsum along a short axis
                np.add(edges[child], children[:, child], out=edges[child + 1])
            mass = np.minimum(mass, np.nextafter(edges[-1], 0))
            passed = (edges[1:] <= mass).sum(axis=0, dtype=np.uint8)
            mass -= edges[passed, each]
            index = index * FANOUT + passed
        return index
