"""How actions are left to chance."""

import numpy as np

from apexq_core.config import ActorsConfig
from apexq_core.maths.returns import anneal
from apexq_core.task import ILLEGAL


def epsilons(config: ActorsConfig, actor: int, env_steps: int) -> np.ndarray:
    """ε for each game of one actor, after `env_steps` of the whole run.

    The ladder (Horgan et al., 2018) spans the games of all actors, dealt out like cards, so that each
    actor holds the whole range.
    """
    if config.exploration == "anneal":
        epsilon = anneal(config.epsilon, config.epsilon_final, env_steps / config.anneal_env_steps)
        return np.full(config.envs, epsilon)
    rung = actor + config.count * np.arange(config.envs)
    return config.epsilon ** (1 + config.ladder_exponent * rung / max(1, config.count * config.envs - 1))


def epsilon_greedy(q: np.ndarray, epsilon: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
    """A legal action for each row of `q` [G, A]."""
    (games, actions), illegal = q.shape, q <= ILLEGAL / 2
    explores = rng.random(games) < epsilon
    drawn = (
        (rng.random(q.shape) - illegal).argmax(axis=1) if illegal.any() else rng.integers(actions, size=games)
    )
    return np.where(explores, drawn, q.argmax(axis=1))


def sampled(log_probs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An action for each row of `log_probs` [G, A], by the Gumbel-max trick."""
    return (log_probs + rng.gumbel(size=log_probs.shape)).argmax(axis=1)
