"""What apexq needs from an environment."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


@dataclass(frozen=True)
class Spec:
    """A state is the last `stack` uint8 frames, oldest first, zero-padded at the start of an episode."""

    frame_shape: tuple[int, int]
    stack: int
    actions: int


ATARI_FRAME_SHAPE = (84, 84)
ATARI_STACK = 4


class Outcome(NamedTuple):
    """One step of G games. After an episode ends, the next step ignores its action and starts anew."""

    frame: np.ndarray  # [G, H, W] uint8
    reward: np.ndarray  # [G] unclipped
    terminated: np.ndarray  # [G] bool
    truncated: np.ndarray  # [G] bool
    lives: np.ndarray  # [G]


class Games(Protocol):
    """Games that step together. Between `send` and `recv` they may run in the background."""

    def reset(self, seeds: np.ndarray) -> Outcome: ...

    def send(self, actions: np.ndarray) -> None: ...

    def recv(self) -> Outcome: ...


class Task(Protocol):
    """A picklable recipe for games."""

    @property
    def spec(self) -> Spec: ...

    def make(self, count: int, threads: int, max_episode_frames: int) -> Games: ...
