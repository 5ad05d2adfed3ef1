"""Atari games through ALE's C++ vector environment."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ale_py
import numpy as np

from actors.consoles import Consoles
from actors.rewards import needs_ram
from apexq_core.config import FRAME_SKIP, EnvConfig
from apexq_core.task import (
    ATARI_FRAME_SHAPE,
    HALVED_FRAME_SHAPE,
    RAM,
    FilmedGame,
    Games,
    Outcome,
    Spec,
    Task,
    halved,
)

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class AtariGames(Games):
    """Grey 84×84 frames, each the maximum of the last two of four. True rewards, whole games."""

    def __init__(
        self,
        env: EnvConfig,
        count: int,
        threads: int,
        max_episode_frames: int,
        half: bool = False,
        **screen: Any,
    ) -> None:
        self._shrink = halved if half else np.asarray
        screen = screen or {"img_height": ATARI_FRAME_SHAPE[0], "img_width": ATARI_FRAME_SHAPE[1]}
        self._env = ale_py.AtariVectorEnv(
            env.id,
            count,
            num_threads=min(threads, count),
            max_num_frames_per_episode=max_episode_frames,
            repeat_action_probability=env.sticky_actions,
            frameskip=FRAME_SKIP,
            full_action_space=env.full_actions,
            noop_max=env.max_noops,
            stack_num=1,  # the policy stacks frames on its own device
            reward_clipping=False,  # it would lose the score
            use_fire_reset=False,  # it presses FIRE before the no-ops, so that starts barely vary
            **screen,
        )
        self.action_names = tuple(action.name for action in self._env.ale.get_action_set())
        self.actions = len(self.action_names)

    def reset(self, seeds: np.ndarray) -> Outcome:
        frames: np.ndarray
        frames, info = self._env.reset(seed=seeds)
        never = np.zeros(len(seeds), bool)
        return Outcome(self._shrink(frames[:, 0]), np.zeros(len(seeds)), never, never, info["lives"])

    def send(self, actions: np.ndarray) -> None:
        if actions.min() < 0 or actions.max() >= self.actions:  # ALE would hang, deaf to Ctrl-C
            raise ValueError(f"actions must be from 0 to {self.actions - 1}, not {actions.tolist()}")
        self._env.send(actions)

    def recv(self) -> Outcome:
        frames, reward, terminated, truncated, info = self._env.recv()
        return Outcome(self._shrink(frames[:, 0]), reward, terminated, truncated, info["lives"])


class FilmedAtari(AtariGames):
    """ALE's vector environment cannot render, so a twin in colour gets the same seed and actions."""

    steps_per_second = 60 / FRAME_SKIP

    def __init__(self, env: EnvConfig, max_episode_frames: int, half: bool) -> None:
        super().__init__(env, 1, 1, max_episode_frames, half)
        self._twin = AtariGames(env, 1, 1, max_episode_frames, img_height=210, img_width=160, grayscale=False)

    def reset(self, seeds: np.ndarray) -> Outcome:
        self._shown = self._twin.reset(seeds)
        return super().reset(seeds)

    def send(self, actions: np.ndarray) -> None:
        self._twin.send(actions)
        super().send(actions)

    def recv(self) -> Outcome:
        self._shown = self._twin.recv()
        return super().recv()

    def picture(self) -> np.ndarray:
        return self._shown.frame[0]


@dataclass(frozen=True)
class AtariTask(Task):
    env: EnvConfig
    encoder: Callable[..., Any] | None = None
    objective: Callable[..., Any] | None = None
    half: bool = False
    shaping: Callable[..., float] | None = None

    @cached_property
    def spec(self) -> Spec:
        names = self.make(1, 1, self.env.max_episode_frames).action_names
        screen = HALVED_FRAME_SHAPE if self.half else ATARI_FRAME_SHAPE
        return Spec(
            RAM.frame_shape if self.env.ram else screen,
            1 if self.env.ram else self.env.stack,
            len(names),
            RAM if self.env.ram else None,
            names,
            encoder=self.encoder,
            objective=self.objective,
            shaping=self.shaping,
            halved=self.half,
        )

    def film(self, max_episode_frames: int) -> FilmedGame:
        if self._needs_consoles:
            return Consoles(self.env, 1, max_episode_frames, self.half)
        return FilmedAtari(self.env, max_episode_frames, self.half)

    def make(self, count: int, threads: int, max_episode_frames: int) -> AtariGames | Consoles:
        if self._needs_consoles:
            return Consoles(self.env, count, max_episode_frames, self.half)
        return AtariGames(self.env, count, threads, max_episode_frames, self.half)

    @property
    def _needs_consoles(self) -> bool:
        env = self.env
        return env.ram or env.mode is not None or env.difficulty is not None or needs_ram(self.shaping)
