"""Seeds the generators that users' code may draw from without being handed one."""

import random
from typing import Any

import numpy as np
import torch


class GlobalGenerators:
    """Within each `with` block, Python's, NumPy's and torch's go on with streams of this object's own."""

    def __init__(self, rng: np.random.Generator) -> None:
        python, numpy, other = rng.integers(2**32, size=3).tolist()
        self._states: tuple[Any, ...] = (
            random.Random(python).getstate(),
            np.random.RandomState(numpy).get_state(),
            torch.Generator().manual_seed(other).get_state(),
        )

    def __enter__(self) -> None:
        python, numpy, other = self._states
        self._states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(other)

    def __exit__(self, *_: object) -> None:
        self.__enter__()
