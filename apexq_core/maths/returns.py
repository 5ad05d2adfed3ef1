"""n-step returns and advantages over time-major arrays, and linear schedules."""

from typing import NamedTuple

import numpy as np


class NStep(NamedTuple):
    reward: np.ndarray  # [T, G] discounted sum over `span` steps
    discount: np.ndarray  # [T, G] gamma**span, or 0 after termination
    span: np.ndarray  # [T, G] steps to the state that is bootstrapped from, 1..n


def n_step_returns(
    reward: np.ndarray,  # [T + n - 1, G]
    terminated: np.ndarray,  # [T + n - 1, G] nothing follows this step
    truncated: np.ndarray,  # [T + n - 1, G] the episode was cut off after this step
    gamma: float,
    n: int,
) -> NStep:
    """Sum up to n rewards from each of the first T steps, never across the end of an episode."""
    length = len(reward) - n + 1
    total = np.zeros_like(reward[:length], np.float32)
    discount = np.ones_like(total)
    span = np.zeros_like(total, np.int64)
    running = np.ones_like(total, bool)
    for k in range(n):
        step = slice(k, k + length)
        total += running * discount * reward[step]
        discount = np.where(running, discount * gamma * ~terminated[step], discount)
        span += running
        running &= ~(terminated[step] | truncated[step])
    return NStep(total, discount, span)


def n_steps_within(
    reward: np.ndarray,  # [T, G]
    discount: np.ndarray,  # [T, G] gamma, or 0 after termination
    acted: np.ndarray,  # [T, G] false at an episode's last state, which has no action
    gamma: float,
    n: int,
) -> NStep:
    """For every step of a sequence: those near its end sum fewer rewards."""
    padding = [(0, n - 1), (0, 0)]
    cut_off = np.pad(~acted[1:], [(0, n), (0, 0)], constant_values=True)
    return n_step_returns(np.pad(reward, padding), np.pad(discount == 0, padding), cut_off, gamma, n)


def advantages(
    reward: np.ndarray,  # [T, G]
    discount: np.ndarray,  # [T, G] gamma, or 0 after termination
    value: np.ndarray,  # [T + 1, G]
    acted: np.ndarray,  # [T, G] false at an episode's last state, which has no action
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al., 2016); 0 where there was no action.

    A truncated episode bootstraps from the value of its last state, and takes nothing from the next one.
    """
    advantage = acted * (reward + discount * value[1:] - value[:-1])
    carried = acted * discount * gae_lambda
    for time in reversed(range(len(reward) - 1)):
        advantage[time] += carried[time] * advantage[time + 1]
    return advantage


def lambda_returns(
    reward: np.ndarray,  # [T, G]
    discount: np.ndarray,  # [T, G] gamma, or 0 after termination
    value: np.ndarray,  # [T + 1, G] of each state, under the greedy policy
    acted: np.ndarray,  # [T, G]
    td_lambda: float,
) -> np.ndarray:
    """Peng and Williams (1996): G = r + γ((1 - λ)V' + λG'), with G' = V' where no step follows."""
    return value[:-1] + advantages(reward, discount, value, acted, td_lambda)


def anneal(start: float, end: float, progress: float) -> float:
    """Move linearly from `start` to `end` as `progress` goes from 0 to 1, then stay."""
    return start + (end - start) * min(progress, 1.0)
