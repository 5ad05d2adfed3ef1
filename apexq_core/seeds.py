"""Independent random streams for every part of a run."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    ACTOR = 0
    REPLAY = 1
    LEARNER = 2
    EVALUATOR = 3
    EVAL_COMMAND = 4  # apart from EVALUATOR, so that `apexq eval` never replays games that chose the policy
    USER_CODE = 5  # the global generators


def generator(seed: int, stream: Stream, index: int = 0, incarnation: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index, incarnation)))


def game_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Emulator seeds. ALE takes int32 and reads a negative one as "do not seed"."""
    return rng.integers(2**31 - 1, size=count, dtype=np.int32)
