"""What apexq takes from a Gymnasium environment: its spaces, and the values that it gives.

Anything that would be stored as other numbers than the environment meant is refused.
"""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from apexq_core.errors import BrokenContract, InputError
from apexq_core.task import Observation, Spec

MAX_ACTIONS = 2**16  # a chunk stores an action in two bytes
_PLAIN = (int, float, np.bool_, np.integer, np.floating)
MAX_CLASSES = 100_000  # each is an input of the network


def spec_of(env: gymnasium.Env) -> Spec:
    """Raises InputError for spaces that apexq cannot learn."""
    actions: Any = env.action_space
    seen = _observation(env.observation_space)
    if not isinstance(actions, spaces.Discrete) or int(actions.n) > MAX_ACTIONS:
        raise InputError(
            f"its actions are {_short(actions)}; apexq takes a Discrete of up to {MAX_ACTIONS:,}"
        )
    count, first = int(actions.n), int(actions.start)
    meanings: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
    names = tuple(map(str, meanings if len(meanings) == count else range(first, first + count)))
    return Spec(seen.frame_shape, 1, count, seen, names, first)


def _observation(space: spaces.Space) -> Observation:
    if isinstance(space, spaces.Discrete) and int(space.n) <= MAX_CLASSES:
        return Observation("discrete", (), "int64", range(int(space.start), int(space.start) + int(space.n)))
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) > 3:
        raise InputError(
            f"its observations are {_short(space)}; apexq takes a Box of up to three dimensions, or a "
            f"Discrete of up to {MAX_CLASSES:,}. gymnasium.wrappers.FlattenObservation may help"
        )
    pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255
    if len(space.shape) == 3 or (len(space.shape) == 2 and pixels):
        return Observation("image", space.shape, "uint8" if pixels else "float32")
    return Observation("vector", space.shape, "float32")


def _short(space: spaces.Space) -> str:
    return type(space).__name__ + (f" of shape {space.shape}" if space.shape else "")


def unpacked(result: Any, call: str, names: Sequence[str]) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise BrokenContract(f"{reprlib.repr(result)} from {call}, not Gymnasium's ({', '.join(names)})")
    return result


def number(value: Any, name: str) -> float:
    """A reward or a flag, which may come as an array of one."""
    try:
        plain = float(value if isinstance(value, _PLAIN) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise BrokenContract(f"{reprlib.repr(value)} as {name}, not one number") from None
    if not abs(plain) < 1e30:
        raise BrokenContract(f"{'a NaN' if math.isnan(plain) else plain} as {name}")
    return plain


def copied(observation: Any, seen: Observation) -> np.ndarray:
    """At once, as environments reuse their arrays."""
    try:
        values = np.array(observation)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "biuf":
        raise BrokenContract(f"{reprlib.repr(observation)} as an observation, not numbers")
    if values.shape == seen.shape:
        return values
    if values.squeeze().shape != tuple(side for side in seen.shape if side > 1):
        raise BrokenContract(f"an observation of shape {values.shape}, where its space says {seen.shape}")
    return values.reshape(seen.shape)


def as_frames(observations: Sequence[np.ndarray], seen: Observation) -> np.ndarray:
    values = np.array(observations)
    if values.dtype.kind == "f" and not np.abs(values).max() < 1e38:
        raise BrokenContract(
            f"{'a NaN' if np.isnan(values).any() else 'an infinite value'} in an observation"
        )
    if seen.dtype != "float32" and (values.dtype != np.uint8 or seen.classes):
        allowed, low, high = seen.classes or range(256), values.min(), values.max()
        # Rounding costs a picture little, unless it was meant to run from 0 to 1.
        fractions = (seen.classes or high <= 1) and (values % 1).any()
        if fractions or low < allowed.start or high >= allowed.stop:
            raise BrokenContract(
                f"observations from {low:g} to {high:g}, where its space says whole numbers from "
                f"{allowed.start} to {allowed.stop - 1}; declare the space that it really has"
            )
    return seen.frames(values)
