"""How a group of games chooses its actions, and what that adds to its chunks."""

import numpy as np
import torch
from torch import Tensor

from actors.exploration import epsilon_greedy, sampled
from actors.policy import Policy
from apexq_core.chunk import ROLLOUT_ROW, ROW
from apexq_core.config import Config
from apexq_core.maths import td
from apexq_core.maths.returns import NStep
from apexq_core.networks.network import HeadedNetwork, Network
from apexq_core.networks.noise import draw_noise
from apexq_core.task import Spec

Notes = dict[str, np.ndarray]  # for each game


class QBehaviour:
    """Greedy, but for ε and for any noise in the weights, which each game draws anew at each step."""

    row = ROW

    def __init__(
        self,
        config: Config,
        spec: Spec,
        games: int,
        online: HeadedNetwork,
        target: HeadedNetwork | None,
        rng: np.random.Generator,
    ) -> None:
        self._online, self._target, self._double, self._rng = online, target, config.learner.double, rng
        self._support = None if online.support is None else online.support.cpu()
        self.notes = np.dtype([(name, np.float32, (online.width,)) for name in ("estimate", "bootstrap")])
        self._noise = None
        if online.noise_size:
            self._noise = torch.zeros(games, online.noise_size, device=online.device)
            self._generator = torch.Generator(online.device).manual_seed(int(rng.integers(2**63)))
        self._policy = Policy(spec, games, online, self._read)

    def act(
        self, frame: np.ndarray, first: np.ndarray, epsilon: np.ndarray | float
    ) -> tuple[np.ndarray, Notes]:
        if self._noise is not None:
            draw_noise(self._noise, self._generator)
        q, estimates, bootstrap = self._policy(frame, first)
        action = epsilon_greedy(q, epsilon, self._rng)
        return action, {"estimate": estimates[np.arange(len(q)), action], "bootstrap": bootstrap}

    def priorities(self, notes: np.ndarray, next_notes: np.ndarray, returns: NStep) -> np.ndarray:
        """The learner's errors, from the estimates that were made to act."""
        columns = (notes["estimate"], returns.reward, returns.discount, next_notes["bootstrap"])
        estimate, reward, discount, bootstrap = (
            torch.from_numpy(np.array(each, np.float32)).flatten(0, 1) for each in columns
        )
        return td.errors(estimate, reward, discount, bootstrap, self._support).numpy().reshape(notes.shape)

    def _read(self, x: Tensor) -> tuple[Tensor, ...]:
        online, target = self._online, self._target
        estimates = online.estimates(x, online.trunk(), self._noise)
        priced = estimates if target is None else target.estimates(x, target.trunk())
        bootstrap = td.bootstrap_estimate(estimates if self._double else priced, priced, online.support)
        return td.expected(estimates, online.support), estimates, bootstrap


class PolicyBehaviour:
    """Draws from the policy, and notes how likely each action was."""

    row = ROLLOUT_ROW
    notes = np.dtype([("log_prob", np.float32)])

    def __init__(self, spec: Spec, games: int, network: Network, rng: np.random.Generator) -> None:
        self._policy, self._rng = Policy(spec, games, network), rng

    def act(
        self, frame: np.ndarray, first: np.ndarray, epsilon: np.ndarray | float
    ) -> tuple[np.ndarray, Notes]:
        (log_probs,) = self._policy(frame, first)
        action = sampled(log_probs, self._rng)
        return action, {"log_prob": log_probs[np.arange(len(action)), action]}

    def priorities(self, notes: np.ndarray, next_notes: np.ndarray, returns: NStep) -> np.ndarray:
        return np.zeros_like(returns.reward)
