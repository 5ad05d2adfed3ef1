"""How a group of environments chooses its actions, and what that adds to its chunks."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from actors.exploration import epsilon_greedy, sampled
from actors.policy import Policy
from apexq_core.config import Config
from apexq_core.maths import td
from apexq_core.maths.returns import NStep, lambda_returns
from apexq_core.networks.network import HeadedNetwork, Network
from apexq_core.networks.noise import draw_noise
from apexq_core.objectives import RECALLING, Batch, Recalled
from apexq_core.task import Spec

Notes = dict[str, np.ndarray]  # for each environment


class Behaviour(Protocol):
    """Made from the config, the spec, the count of environments, the networks and a generator."""

    notes: np.dtype  # a note goes into the chunk's column of its name, if there is one

    def act(
        self, frame: np.ndarray, first: np.ndarray, epsilon: np.ndarray | float
    ) -> tuple[np.ndarray, Notes]: ...

    def priorities(self, steps: np.ndarray, next_steps: np.ndarray, returns: NStep) -> np.ndarray:
        """For steps [T, G], from their actions and notes, and the notes of those that they bootstrap from."""
        return np.zeros_like(returns.reward)

    def result(self, action: np.ndarray, reward: np.ndarray) -> None:
        """Is told what came of the last actions."""
        return

    def fill_appendix(self, steps: np.ndarray, out: np.ndarray) -> None:
        """For one game's steps [T]. `out` is the frames of its chunk's appendix."""
        return


class QBehaviour(Behaviour):
    """Greedy, but for ε and for any noise in the weights, which each environment draws anew at each step."""

    def __init__(
        self,
        config: Config,
        spec: Spec,
        envs: int,
        online: HeadedNetwork,
        target: HeadedNetwork | None,
        rng: np.random.Generator,
    ) -> None:
        assert online.objective is not None
        self._objective, self._device, self._rng = online.objective, online.device, rng
        self._learner = config.learner
        self._noted = ("online", "target")[: 1 + (target is not None)] if config.replay.prioritized else ()
        self.notes = np.dtype(
            [(name, np.float32, (spec.actions, *online.estimate_shape)) for name in self._noted]
        )
        noise = self._noise = (
            torch.zeros(envs, online.noise_size, device=online.device) if online.noise_size else None
        )
        if noise is not None:
            self._generator = torch.Generator(online.device).manual_seed(int(rng.integers(2**63)))

        def read(x: Tensor) -> tuple[Tensor, ...]:  # no method: the collector could free a graph in a cycle
            estimates = online.estimates(x, online.prepared(), noise)
            return (
                online.valued(estimates, x),
                estimates,
                *([target.estimates(x, target.prepared())] if target else []),
            )

        self._policy = Policy(spec, envs, online, read, config.learner.cuda_graph)

    def act(
        self, frame: np.ndarray, first: np.ndarray, epsilon: np.ndarray | float
    ) -> tuple[np.ndarray, Notes]:
        if self._noise is not None:
            draw_noise(self._noise, self._generator)
        q, *estimates = self._policy(frame, first)
        return epsilon_greedy(q, epsilon, self._rng), dict(zip(self._noted, estimates, strict=False))

    @torch.no_grad()
    def priorities(self, steps: np.ndarray, next_steps: np.ndarray, returns: NStep) -> np.ndarray:
        """The objective's own. If it needs more of a state than its estimates, its values' TD errors."""
        if not self._noted:
            return super().priorities(steps, next_steps, returns)

        def tensor(array: np.ndarray, dtype: type = np.float32) -> Tensor:
            return torch.from_numpy(array.astype(dtype)).flatten(0, 1).to(self._device)

        now, then = (
            Recalled(tensor(each["online"]), tensor(each[self._noted[-1]])) for each in (steps, next_steps)
        )
        action, reward, discount = (
            tensor(steps["action"], np.int64),
            tensor(returns.reward),
            tensor(returns.discount),
        )
        batch = Batch(now, action, reward, discount, then, torch.ones_like(reward))
        try:
            errors = self._objective(batch, *RECALLING).priorities
        except (TypeError, AttributeError):
            chooser, priced, q = map(self._objective.value, (then.online, then.target, now.online))
            errors = td.q_target(reward, discount, chooser, priced) - td.of_action(q, action)
        return errors.cpu().numpy().reshape(steps.shape)


class LambdaBehaviour(QBehaviour):
    """Its first priorities are the errors of λ-returns, as the learner's later ones are."""

    @torch.no_grad()
    def priorities(self, steps: np.ndarray, next_steps: np.ndarray, returns: NStep) -> np.ndarray:
        if not self._noted:
            return super().priorities(steps, next_steps, returns)
        q, priced = (
            self._objective.value(torch.from_numpy(each.copy()).to(self._device)).cpu().numpy()
            for each in (steps["online"], np.concatenate([steps[:1], next_steps])[self._noted[-1]])
        )
        td_lambda = self._learner.lambda_at(int(steps["version"].max()))
        goal = lambda_returns(returns.reward, returns.discount, priced.max(axis=2), steps["acted"], td_lambda)
        taken = np.take_along_axis(q, steps["action"][..., None], axis=2)[..., 0]
        return goal - taken


class PolicyBehaviour(Behaviour):
    """Draws from the policy, and notes how likely each action was."""

    notes = np.dtype([("log_prob", np.float32)])

    def __init__(
        self, config: Config, spec: Spec, envs: int, online: Network, target: None, rng: np.random.Generator
    ) -> None:
        self._policy, self._rng = Policy(spec, envs, online, None, config.learner.cuda_graph), rng

    def act(
        self, frame: np.ndarray, first: np.ndarray, epsilon: np.ndarray | float
    ) -> tuple[np.ndarray, Notes]:
        (log_probs,) = self._policy(frame, first)
        action = sampled(log_probs, self._rng)
        return action, {"log_prob": log_probs[np.arange(len(action)), action]}
