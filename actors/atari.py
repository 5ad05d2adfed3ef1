"""Atari games through ALE's C++ vector environment."""

from dataclasses import dataclass
from functools import cached_property

import ale_py
import numpy as np

from apexq_core.config import FRAME_SKIP, EnvConfig
from apexq_core.task import ATARI_FRAME_SHAPE, ATARI_STACK, Outcome, Spec

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class AtariGames:
    """Grey 84×84 frames, each the maximum of the last two of four. True rewards, whole games."""

    def __init__(self, env: EnvConfig, count: int, threads: int, max_episode_frames: int) -> None:
        self._env = ale_py.AtariVectorEnv(
            env.id,
            count,
            num_threads=min(threads, count),
            max_num_frames_per_episode=max_episode_frames,
            repeat_action_probability=env.sticky_actions,
            img_height=ATARI_FRAME_SHAPE[0],
            img_width=ATARI_FRAME_SHAPE[1],
            frameskip=FRAME_SKIP,
            noop_max=env.max_noops,
            stack_num=1,  # the policy stacks frames on its own device
            reward_clipping=False,  # it would lose the score
            use_fire_reset=False,  # it presses FIRE before the no-ops, so that starts barely vary
        )
        self.actions = len(self._env.ale.get_action_set())

    def reset(self, seeds: np.ndarray) -> Outcome:
        frames: np.ndarray
        frames, info = self._env.reset(seed=seeds)
        never = np.zeros(len(seeds), bool)
        return Outcome(frames[:, 0], np.zeros(len(seeds)), never, never, info["lives"])

    def send(self, actions: np.ndarray) -> None:
        if actions.min() < 0 or actions.max() >= self.actions:  # ALE would hang, deaf to Ctrl-C
            raise ValueError(f"actions must be from 0 to {self.actions - 1}, not {actions.tolist()}")
        self._env.send(actions)

    def recv(self) -> Outcome:
        frames, reward, terminated, truncated, info = self._env.recv()
        return Outcome(frames[:, 0], reward, terminated, truncated, info["lives"])


@dataclass(frozen=True)
class AtariTask:
    env: EnvConfig

    @cached_property
    def spec(self) -> Spec:
        return Spec(ATARI_FRAME_SHAPE, ATARI_STACK, self.make(1, 1, self.env.max_episode_frames).actions)

    def make(self, count: int, threads: int, max_episode_frames: int) -> AtariGames:
        return AtariGames(self.env, count, threads, max_episode_frames)
