"""Any Gymnasium environment with discrete actions, as it is: no skipping, stacking or resizing."""

import math
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from actors.gym_contract import action_mask, as_frames, copied, legal_actions, number, unpacked
from apexq_core.errors import BrokenContract, RunError
from apexq_core.task import FilmedGame, Outcome, Spec, Task

PROGRESS_STEPS = 100  # so many good steps, or a finished episode, make up for an environment's errors
_STEP = ("observation", "reward", "terminated", "truncated", "info")


class _Seen(NamedTuple):
    observation: np.ndarray
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    legal: np.ndarray | None = None


class _Environment:
    """One that raises is closed, and a new one begins an episode in its place."""

    def __init__(
        self, task: "GymTask", factory: Callable[[], gymnasium.Env], max_episode_frames: int
    ) -> None:
        assert task.spec.observation is not None
        self._task, self._factory, self._limit, self._space = (
            task,
            factory,
            max_episode_frames,
            task.spec.observation,
        )
        self.env: Any = None
        self.info: Any = {}  # the latest
        self.logged: dict[str, float] = {}
        self.error: str | None = None  # in the latest call
        self._in_use, self._closed = threading.Lock(), False
        self._failures = self._good_steps = self._steps = 0
        self._over = True

    def reset(self, seed: int) -> _Seen:
        self._seed: int | None = seed
        self._rng, self._over = np.random.default_rng(seed), True
        return self.advance(0)

    def advance(self, action: int) -> _Seen:
        self.error = None
        while True:
            with self._in_use:
                if self._closed:
                    raise RunError("the environment is closed")
                self._task.calls += 1
                try:
                    return self._begin() if self._over else self._step(action)
                except BrokenContract:
                    raise
                except Exception as error:
                    self._fail(error)

    def close(self) -> None:
        """From any thread."""
        self._closed = True
        with self._in_use:
            self._discard()

    def _begin(self) -> _Seen:
        if self.env is None:
            self.env = self._factory()
            self._task.calls += 1
        observation, self.info = unpacked(self.env.reset(seed=self._seed), "reset", ("observation", "info"))
        self._seed, self._steps, self._over, self.logged = None, 0, False, {}
        return _Seen(copied(observation, self._space), legal=self._legal())

    def _legal(self) -> np.ndarray | None:
        spec = self._task.spec
        return (
            legal_actions(action_mask(self.env, self.info), spec.actions, self._over) if spec.masked else None
        )

    def _step(self, action: int) -> _Seen:
        observation, reward, terminated, truncated, self.info = unpacked(self.env.step(action), "step", _STEP)
        self._steps, self._good_steps = self._steps + 1, self._good_steps + 1
        terminated = bool(number(terminated, "terminated"))
        truncated = bool(number(truncated, "truncated")) or self._steps >= self._limit
        self._over = terminated or truncated
        if self._over or self._good_steps >= PROGRESS_STEPS:
            self._failures = 0
        for name in self._task.log_info:
            if name in self.info:
                self.logged[name] = number(self.info[name], f"info[{name!r}]")
        return _Seen(
            copied(observation, self._space), number(reward, "a reward"), terminated, truncated, self._legal()
        )

    def _fail(self, error: Exception) -> None:
        self._discard()
        self._failures, self._good_steps, self._over = self._failures + 1, 0, True
        if self._failures > self._task.retries:
            raise error
        place = traceback.extract_tb(error.__traceback__)[-1]
        self.error = (
            f"{type(error).__name__}: {error}".splitlines()[0] + f" ({place.filename}:{place.lineno})"
        )
        self._seed = int(self._rng.integers(2**31))

    def _discard(self) -> None:
        env, self.env = self.env, None
        if env is not None:
            with suppress(Exception):  # the others must still be closed
                env.close()


class GymGames(FilmedGame):
    closed = False

    def __init__(self, envs: list[_Environment], spec: Spec) -> None:
        assert spec.observation is not None
        self._envs, self._seen, self._first_action = envs, spec.observation, spec.first_action

    @property
    def steps_per_second(self) -> float:  # type: ignore[override]
        return self._envs[0].env.metadata.get("render_fps") or 30

    def reset(self, seeds: np.ndarray) -> Outcome:
        return self._outcome([env.reset(seed) for env, seed in zip(self._envs, seeds.tolist(), strict=True)])

    def send(self, actions: np.ndarray) -> None:
        self._actions = (actions + self._first_action).tolist()

    def recv(self) -> Outcome:
        return self._outcome(
            [env.advance(action) for env, action in zip(self._envs, self._actions, strict=True)]
        )

    def close(self) -> None:
        self.closed = True
        for env in self._envs:
            env.close()

    def mask(self) -> Any:
        """The first environment's action mask, as it gives that, or None."""
        return action_mask(self._envs[0].env, self._envs[0].info)

    def picture(self) -> np.ndarray:
        """What it draws or else what it shows: an image, or a square of its numbers with 0 as grey."""
        env, seen, values = self._envs[0].env, self._seen, self._shown
        if env.render_mode == "rgb_array":
            return np.asarray(env.render())
        if seen.parts:  # its first image, if it has one
            pieces = np.split(values, np.cumsum([part.seen.size for part in seen.parts]))
            images = [
                (part.seen, piece)
                for part, piece in zip(seen.parts, pieces, strict=False)
                if part.seen.has_image
            ]
            seen, values = images[0] if images else (seen._replace(dtype="float32"), values)
        values = values.reshape(seen.shape)[-1] if len(seen.shape) == 4 else values.reshape(seen.shape)
        if seen.kind == "discrete":
            values = 9.0 * (values == np.array(seen.classes))
        if seen.dtype != "uint8":
            values = 127.5 * (1 + np.tanh(values))
        if seen.kind != "image":
            side = math.ceil(values.size**0.5)
            values = np.pad(values.ravel(), (0, side**2 - values.size)).reshape(side, side)
        pixels = np.atleast_3d(values).astype(np.uint8)
        pixels = np.moveaxis(pixels, 0, -1) if seen.channels_first else pixels
        return pixels if pixels.shape[2] == 3 else pixels[..., -1:].repeat(3, axis=2)

    def _outcome(self, steps: list[_Seen]) -> Outcome:
        observations, reward, *ends, legal = zip(*steps, strict=True)
        self._shown, (terminated, truncated) = observations[0], np.array(ends, bool)
        errors = {index: env.error for index, env in enumerate(self._envs) if env.error}
        frames = as_frames(observations, self._seen)
        if legal[0] is not None:
            frames = np.concatenate([frames, np.array(legal)[:, None]], axis=2)
        logged = [
            env.logged
            for env, over in zip(self._envs, terminated | truncated, strict=True)
            if over and env.logged
        ]
        return Outcome(frames, np.array(reward), terminated, truncated, np.zeros(len(steps)), errors, logged)


class GymTask(Task):
    def __init__(
        self,
        factory: Callable[..., gymnasium.Env],
        spec: Spec,
        retries: int = 0,
        reusable: bool = True,
        log_info: Sequence[str] = (),
    ) -> None:
        self.log_info = log_info
        self.factory, self._spec, self.retries, self.reusable = factory, spec, retries, reusable
        self._made: list[GymGames] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return GymTask, (self.factory, self.spec, self.retries, self.reusable, self.log_info)

    @property
    def spec(self) -> Spec:
        return self._spec

    def make(self, count: int, threads: int, max_episode_frames: int) -> GymGames:
        return self._games(self.factory, count, max_episode_frames)

    def film(self, max_episode_frames: int) -> GymGames:
        return self._games(partial(_drawing, self.factory), 1, max_episode_frames)

    def close(self) -> None:
        while self._made:
            self._made.pop().close()

    def _games(self, factory: Callable[[], gymnasium.Env], count: int, limit: int) -> GymGames:
        self._made = [games for games in self._made if not games.closed]
        self._made.append(GymGames([_Environment(self, factory, limit) for _ in range(count)], self.spec))
        return self._made[-1]


def _drawing(factory: Callable[..., gymnasium.Env]) -> gymnasium.Env:
    try:
        with warnings.catch_warnings(action="ignore"):  # Gymnasium's, if the environment names no such mode
            return factory(render_mode="rgb_array")
    except TypeError:
        return factory()
