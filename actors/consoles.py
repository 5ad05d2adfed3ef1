"""Atari games one emulator at a time, for what ALE's vector environment lacks: modes, difficulty and RAM."""

import math
from functools import cache

import ale_py
import numpy as np
from ale_py import roms

from apexq_core.config import FRAME_SKIP, EnvConfig
from apexq_core.errors import InputError
from apexq_core.task import ATARI_FRAME_SHAPE, FilmedGame, Outcome, halved


@cache
def _shares(size: int, smaller: int) -> np.ndarray:
    """[pixels in, pixels out] of the shortest stretch that repeats: the share that an input covers."""
    inputs, outputs = (side // math.gcd(size, smaller) for side in (size, smaller))
    fine = np.eye(inputs, dtype=np.float32).repeat(outputs, axis=1)
    return fine.reshape(inputs, outputs, inputs).mean(axis=2)


def shrunk(screen: np.ndarray) -> np.ndarray:
    """uint8 [H, W] -> [84, 84], by area."""
    down, across = map(_shares, screen.shape, ATARI_FRAME_SHAPE)
    rows = down.T @ screen.astype(np.float32).reshape(-1, len(down), screen.shape[1])
    return (rows.reshape(-1, len(across)) @ across).round().astype(np.uint8).reshape(ATARI_FRAME_SHAPE)


class _Console:
    def __init__(self, env: EnvConfig) -> None:
        self._env, self.ale = env, ale_py.ALEInterface()
        self.ale.setFloat("repeat_action_probability", env.sticky_actions)
        self.load(0)
        self.actions = self.ale.getLegalActionSet() if env.full_actions else self.ale.getMinimalActionSet()
        self.screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)

    def load(self, seed: int) -> None:
        ale, env = self.ale, self._env
        ale.setInt("random_seed", seed)
        ale.loadROM(str(roms.get_rom_path(env.id)))
        for name, value, offered, choose in (
            ("mode", env.mode, ale.getAvailableModes(), ale.setMode),
            ("difficulty", env.difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
        ):
            if value is not None and value not in offered:
                raise InputError(f"env.{name}={value}: {env.id} has {', '.join(map(str, offered))}")
            if value is not None:
                choose(value)
        self._rng, self.over = np.random.default_rng(seed), True

    def advance(self, action: int, max_episode_frames: int) -> tuple[float, bool, bool]:
        ale, reward = self.ale, 0.0
        if self.over:
            ale.reset_game()
            for _ in range(self._rng.integers(self._env.max_noops + 1)):
                ale.act(ale_py.Action.NOOP)
                if ale.game_over():
                    ale.reset_game()
            self.screens[:], self.over = ale.getScreenGrayscale(), False
            return 0.0, False, False
        for left in reversed(range(FRAME_SKIP)):
            reward += ale.act(self.actions[action])
            if left < len(self.screens) and not self._env.ram:
                ale.getScreenGrayscale(self.screens[left])
        terminated = ale.game_over(with_truncation=False)
        self.over = terminated or ale.getEpisodeFrameNumber() >= max_episode_frames
        return reward, terminated, self.over and not terminated


class Consoles(FilmedGame):
    """They show what `AtariGames` does, or their memory."""

    steps_per_second = 60 / FRAME_SKIP

    def __init__(self, env: EnvConfig, count: int, max_episode_frames: int, half: bool) -> None:
        self._env, self._limit, self._half = env, max_episode_frames, half
        self._consoles = [_Console(env) for _ in range(count)]
        self.action_names = tuple(action.name for action in self._consoles[0].actions)

    def reset(self, seeds: np.ndarray) -> Outcome:
        for console, seed in zip(self._consoles, seeds.tolist(), strict=True):
            console.load(seed)
        self.send(np.zeros(len(seeds), int))
        return self.recv()

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions.tolist()

    def recv(self) -> Outcome:
        consoles = self._consoles
        steps = (
            each.advance(action, self._limit) for each, action in zip(consoles, self._actions, strict=True)
        )
        reward, terminated, truncated = map(np.array, zip(*steps, strict=True))
        ram, lives = (
            np.array([each.ale.getRAM() for each in consoles]),
            np.array([each.ale.lives() for each in consoles]),
        )
        frames = (
            ram[:, None]
            if self._env.ram
            else np.array([shrunk(np.maximum(*each.screens)) for each in consoles])
        )
        return Outcome(
            halved(frames) if self._half else frames, reward, terminated, truncated, lives, ram=ram
        )

    def picture(self) -> np.ndarray:
        return self._consoles[0].ale.getScreenRGB()
