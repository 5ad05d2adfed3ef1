"""What apexq takes from a Gymnasium environment: its spaces, and the values that it gives.

Anything that would be stored as other numbers than the environment meant is refused.
"""

import math
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from apexq_core.errors import BrokenContract, InputError
from apexq_core.task import Observation, Part, Spec

Path = tuple[str | int, ...]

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
    text = tuple(_named(path) for path, leaf in _leaves(env.observation_space) if _is_text(leaf))
    return Spec(seen.frame_shape, 1, count, seen, names, first, left_out=text)


def with_masks(spec: Spec) -> Spec:
    return replace(spec, frame_shape=(1, spec.frame_shape[1] + spec.actions), masked=True)


def _observation(space: spaces.Space) -> Observation:
    if isinstance(space, spaces.Discrete) and int(space.n) <= MAX_CLASSES:
        return Observation("discrete", (), "int64", range(int(space.start), int(space.start) + int(space.n)))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _part((), space).seen
    parts = tuple(_part(path, leaf) for path, leaf in _leaves(space) if not _is_text(leaf))
    if not parts:
        raise InputError(f"its observations are {_short(space)}, in which apexq finds no numbers")
    whole = all(part.seen.dtype == "uint8" for part in parts)
    return Observation(
        "parts", (sum(part.seen.size for part in parts),), "uint8" if whole else "float32", parts=parts
    )


def _leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(inner, (*path, name))
    else:
        yield path, space


def _is_text(space: spaces.Space) -> bool:
    return space.dtype is not None and space.dtype.kind in "US"


def _part(path: Path, space: spaces.Space) -> Part:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and spaces.flatdim(space) <= MAX_CLASSES:
        return Part(path, space, Observation("flags", (spaces.flatdim(space),), "uint8"))
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) > 4:
        raise InputError(
            f"its observations{_named(path)} are {_short(space)}; apexq takes a Box of up to four "
            f"dimensions, MultiBinary, Discrete and MultiDiscrete of up to {MAX_CLASSES:,}, "
            "and a Dict or Tuple of those"
        )
    pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255
    if len(space.shape) >= 3 or (len(space.shape) == 2 and pixels):
        return Part(path, space, Observation("image", space.shape, "uint8" if pixels else "float32"))
    return Part(path, space, Observation("vector", space.shape, "float32"))


def _named(path: Path) -> str:
    return "".join(f"[{name!r}]" for name in path)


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
    if seen.parts:
        return np.concatenate([_flattened(leaf(observation, part), part) for part in seen.parts])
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


def leaf(observation: Any, part: Part) -> Any:
    try:
        return reduce(getitem, part.path, observation)
    except (LookupError, TypeError):
        raise BrokenContract(f"an observation without the {_named(part.path)} that its space has") from None


def _flattened(value: Any, part: Part) -> np.ndarray:
    if part.seen.kind != "flags":
        return as_frames([copied(value, part.seen)], part.seen).view(part.seen.dtype).ravel()
    given = copied(value, part.seen._replace(shape=part.space.shape))
    if not part.space.contains(whole := given.astype(part.space.dtype)) or (whole != given).any():
        raise BrokenContract(f"{given} as an observation{_named(part.path)}, where its space is {part.space}")
    return np.asarray(spaces.flatten(part.space, whole), np.uint8)


def action_mask(env: Any, info: Any) -> Any:
    """Gymnasium's, or else that of Stable-Baselines3's MaskablePPO. None if there is neither."""
    if isinstance(info, dict) and "action_mask" in info:
        return info["action_mask"]
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None


def legal_actions(mask: Any, actions: int, over: bool = False) -> np.ndarray:
    """uint8 [A]. An episode that is `over` needs none, and then has all."""
    if over and not np.any(mask):
        return np.ones(actions, np.uint8)
    legal = np.ravel(mask)
    if (
        legal.shape != (actions,)
        or legal.dtype.kind not in "biuf"
        or not np.array_equal(legal, legal != 0)
        or not legal.any()
    ):
        raise BrokenContract(
            f"{reprlib.repr(mask)} as an action mask, not {actions} flags of which one at least is set "
            "(env.action_masks=false leaves masks aside)"
        )
    return legal.astype(np.uint8)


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
