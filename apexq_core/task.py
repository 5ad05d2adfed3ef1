"""What apexq needs from an environment."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

MAX_PLANES = 4


class Part(NamedTuple):
    """A leaf of a structured observation."""

    path: tuple[str | int, ...]
    space: Any  # Gymnasium's
    seen: "Observation"


class Observation(NamedTuple):
    """What an environment shows. It is stored as a frame of one row: the bytes of its values.

    One of `parts` is a vector of theirs, end to end. Of those, `flags` are one-hot.
    """

    kind: Literal["image", "vector", "discrete", "flags", "parts"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32", "int64"]
    classes: range = range(0)  # of a discrete one
    parts: tuple[Part, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_image(self) -> bool:
        return self.kind == "image" or any(part.seen.has_image for part in self.parts)

    @property
    def frame_shape(self) -> tuple[int, int]:
        return 1, self.size * np.dtype(self.dtype).itemsize

    @property
    def channels_first(self) -> bool:
        """Of an image, or a stack of them: its first side could be channels, and its last could not."""
        return len(self.shape) >= 3 and self.shape[-3] <= MAX_PLANES < self.shape[-1]

    def frames(self, observations: Any) -> np.ndarray:
        """[N, *shape] -> uint8 [N, 1, bytes]."""
        values = np.ascontiguousarray(observations, self.dtype)
        return values.reshape(len(values), 1, -1).view(np.uint8)


@dataclass(frozen=True)
class Spec:
    """A state is the last `stack` uint8 frames, oldest first, zero-padded at the start of an episode."""

    frame_shape: tuple[int, int]
    stack: int
    actions: int
    observation: Observation | None = None  # None if frames are grey pictures, as Atari's are
    action_names: tuple[str, ...] = ()
    first_action: int = 0  # the environment's number for action 0
    encoder: Callable[[tuple[int, ...]], Any] | None = None  # the user's own; see network.encoder
    objective: Callable[..., Any] | None = None  # the user's own; see learner.objective
    shaping: Callable[..., float] | None = None  # the user's own; see env.shaping
    masked: bool = False  # whether a frame ends with a byte for each action, which is 1 if that is legal
    left_out: tuple[str, ...] = ()  # the parts of its observations that are text
    halved: bool = False  # whether the frames are `halved` ones of those that users hold

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape)

    @property
    def state(self) -> Observation:
        """A state as users hold it. A stack of grey frames is an image with a channel for each."""
        shape = ATARI_FRAME_SHAPE if self.halved else self.frame_shape
        return self.observation or Observation("image", (self.stack, *shape), "uint8")


ILLEGAL = -1e9  # the value of an action that is masked
RAM = Observation("vector", (128,), "uint8")
ATARI_FRAME_SHAPE = (84, 84)
HALVED_FRAME_SHAPE = (44, 44)


def halved(frames: np.ndarray) -> np.ndarray:
    """uint8 [N, 84, 84] -> [N, 44, 44]: rounded means of 2×2 pixels, and a border to fill the tiles."""
    rows = np.add(frames[:, ::2], frames[:, 1::2], dtype=np.uint16)
    out = np.zeros((len(frames), *HALVED_FRAME_SHAPE), np.uint8)
    out[:, 1:-1, 1:-1] = (rows[..., ::2] + rows[..., 1::2] + 2) >> 2
    return out


class Outcome(NamedTuple):
    """One step of G environments. After an episode ends, the next step ignores its action and starts anew."""

    frame: np.ndarray  # [G, H, W] uint8
    reward: np.ndarray  # [G] unclipped
    terminated: np.ndarray  # [G] bool
    truncated: np.ndarray  # [G] bool
    lives: np.ndarray  # [G]
    errors: Mapping[int, str] = {}  # of those that raised: they show the start of a new episode
    logged: Sequence[Mapping[str, float]] = ()  # env.log_info, of each episode that has just ended
    ram: np.ndarray | None = None  # [G, 128], where the emulator gives it


class Games(Protocol):
    """Games that step together. Between `send` and `recv` they may run in the background."""

    def reset(self, seeds: np.ndarray) -> Outcome: ...

    def send(self, actions: np.ndarray) -> None: ...

    def recv(self) -> Outcome: ...

    def close(self) -> None:
        return


class FilmedGame(Games, Protocol):
    steps_per_second: float

    def picture(self) -> np.ndarray:
        """The screen now, as RGB [H, W, 3]."""


class Task(Protocol):
    """A picklable recipe for a game's environments."""

    calls: int = 0  # to those that it has made, if they may be slow: each is a sign of life
    reusable: bool = True  # whether one that has been played plays like a new one

    def close(self) -> None:
        """Close all that it has made. Any thread may call this."""
        return

    @property
    def spec(self) -> Spec: ...

    def make(self, count: int, threads: int, max_episode_frames: int) -> Games: ...

    def film(self, max_episode_frames: int) -> FilmedGame:
        """One game that plays exactly as those of `make` do."""
