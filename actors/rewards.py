"""What the learner gets of a step: the reward, shaped and clipped, and whether returns end there."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from actors.gym_contract import number
from apexq_core.config import EnvConfig
from apexq_core.errors import InputError
from apexq_core.task import RAM, Outcome, Spec

_ANY_GAME = {"reward": 0.0, "action": 0, "terminated": False}
_ATARI = _ANY_GAME | {
    "life_lost": False,
    "ram": np.zeros(RAM.size, np.uint8),
    "ram_before": np.zeros(RAM.size, np.uint8),
}


def asked_for(shaping: Callable[..., float] | None) -> list[str]:
    """The parameters that it has no defaults for, or that apexq can fill."""
    parameters = inspect.signature(shaping).parameters.values() if shaping else ()
    return [each.name for each in parameters if each.name in _ATARI or each.default is each.empty]


def needs_ram(shaping: Callable[..., float] | None) -> bool:
    return not {"ram", "ram_before"}.isdisjoint(asked_for(shaping))


def try_shaping(shaping: Callable[..., float], atari: bool) -> None:
    offered = _ATARI if atari else _ANY_GAME
    if unknown := [name for name in asked_for(shaping) if name not in offered]:
        raise InputError(f"it asks for {unknown[0]!r}, and can have {', '.join(offered)}")
    number(shaping(**{name: offered[name] for name in asked_for(shaping)}), "a reward")


class Rewards:
    def __init__(self, env: EnvConfig, spec: Spec) -> None:
        self._env, self._spec, self._asked = env, spec, asked_for(spec.shaping)

    def __call__(self, before: Outcome, action: np.ndarray, seen: Outcome) -> tuple[np.ndarray, np.ndarray]:
        reward, life_lost = seen.reward, seen.lives < before.lives
        if (shaping := self._spec.shaping) is not None:
            facts: dict[str, Any] = {
                "reward": reward.astype(float).tolist(),
                "action": (action + self._spec.first_action).tolist(),
                "terminated": seen.terminated.tolist(),
                "life_lost": life_lost.tolist(),
                "ram": seen.ram,
                "ram_before": before.ram,
            }
            reward = np.zeros(len(action))
            for game in np.flatnonzero(~(before.terminated | before.truncated)):
                reward[game] = number(
                    shaping(**{name: facts[name][game] for name in self._asked}), "a shaped reward"
                )
        terminated = seen.terminated | life_lost if self._env.life_loss_terminal else seen.terminated
        return np.clip(reward, -1, 1) if self._env.clip_rewards else reward, terminated
