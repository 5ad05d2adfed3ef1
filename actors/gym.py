"""Any Gymnasium environment with discrete actions, as it is: no skipping, stacking or resizing."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from apexq_core.errors import InputError
from apexq_core.task import Observation, Outcome, Spec

MAX_ACTIONS = 2**16  # a chunk stores an action in two bytes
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


class GymGames:
    def __init__(self, envs: list[gymnasium.Env], spec: Spec, max_episode_frames: int) -> None:
        assert spec.observation is not None
        self._seen, self._first_action = spec.observation, spec.first_action
        self._envs: list[gymnasium.Env] = [
            gymnasium.wrappers.TimeLimit(env, max_episode_frames) for env in envs
        ]
        self.steps_per_second = envs[0].metadata.get("render_fps") or 30

    def reset(self, seeds: np.ndarray) -> Outcome:
        return self._outcome(
            [self._begin(env, seed) for env, seed in zip(self._envs, seeds.tolist(), strict=True)]
        )

    def send(self, actions: np.ndarray) -> None:
        self._actions = (actions + self._first_action).tolist()

    def recv(self) -> Outcome:
        steps = zip(self._envs, self._actions, self._over, strict=True)
        return self._outcome(
            [self._begin(env) if over else env.step(action)[:4] for env, action, over in steps]
        )

    def picture(self) -> np.ndarray:
        env = self._envs[0]
        if env.render_mode == "rgb_array":
            return np.asarray(env.render())
        if self._seen.dtype != "uint8":
            raise InputError(
                'the environment draws no picture; its factory should take render_mode="rgb_array"'
            )
        pixels = np.atleast_3d(self._latest.frame[0].reshape(self._seen.shape))
        pixels = np.moveaxis(pixels, 0, -1) if self._seen.channels_first else pixels
        return pixels if pixels.shape[2] == 3 else pixels[..., -1:].repeat(3, axis=2)

    @staticmethod
    def _begin(env: gymnasium.Env, seed: int | None = None) -> tuple[Any, ...]:
        return env.reset(seed=seed)[0], 0.0, False, False

    def _outcome(self, steps: list[tuple[Any, ...]]) -> Outcome:
        observations, reward, *ends = zip(*steps, strict=True)
        terminated, truncated = np.array(ends, bool)
        frames = self._seen.frames(observations)
        if frames.shape[1:] != self._seen.frame_shape:
            raise ValueError(f"an observation has shape {np.shape(observations[0])}, not {self._seen.shape}")
        self._over = (terminated | truncated).tolist()
        self._latest = Outcome(frames, np.array(reward, float), terminated, truncated, np.zeros(len(steps)))
        return self._latest


@dataclass(frozen=True)
class GymTask:
    factory: Callable[..., gymnasium.Env]
    spec: Spec

    def make(self, count: int, threads: int, max_episode_frames: int) -> GymGames:
        return GymGames([self.factory() for _ in range(count)], self.spec, max_episode_frames)

    def film(self, max_episode_frames: int) -> GymGames:
        parameters = inspect.signature(self.factory).parameters.values()
        renders = any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)
        env = self.factory(render_mode="rgb_array") if renders else self.factory()
        return GymGames([env], self.spec, max_episode_frames)
