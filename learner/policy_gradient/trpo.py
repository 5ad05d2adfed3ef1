"""TRPO's step (Schulman et al., 2015): the natural gradient, then a line search under the KL limit."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import TRPOConfig
from apexq_core.messages import Figures
from learner.policy_gradient.learner import PolicyLearner
from learner.policy_gradient.maths import DRIFT, kl
from learner.policy_gradient.update import CriticOnly

SHRINK, TRIES = 0.7, 12  # of the line search
RESIDUAL_SHARE = 1e-10  # of the first squared residual, at which conjugate gradients stop


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.reshape(-1) for each in tensors])


def fisher_product(log_probs: Tensor, parameters: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """v -> Fv, where F is the Hessian of the mean KL divergence from the policy `log_probs` [B, A]."""
    divergence = kl(log_probs.detach(), log_probs).mean()
    gradient = flat(torch.autograd.grad(divergence, parameters, create_graph=True))
    return lambda vector: flat(torch.autograd.grad(gradient, parameters, vector, retain_graph=True))


def conjugate_gradients(product: Callable[[Tensor], Tensor], b: Tensor, iterations: int) -> Tensor:
    """Approaches the x with `product(x) = b`, for a positive definite product."""
    x, residual, direction = torch.zeros_like(b), b.clone(), b.clone()
    size = first_size = residual @ residual
    for _ in range(iterations):
        if size <= RESIDUAL_SHARE * first_size:
            break
        image = product(direction)
        length = size / (direction @ image)
        x += length * direction
        residual -= length * image
        size, before = residual @ residual, size
        direction = residual + size / before * direction
    return x


def natural_step(gradient: Tensor, fisher: Callable[[Tensor], Tensor], config: TRPOConfig) -> Tensor:
    """The step along F⁻¹g whose quadratic estimate of the KL divergence is the limit."""

    def damped(vector: Tensor) -> Tensor:
        return fisher(vector) + config.damping * vector

    direction = conjugate_gradients(damped, gradient, config.cg_iterations)
    curvature = direction @ damped(direction)
    return direction * (2 * config.max_kl / curvature).sqrt() if curvature > 0 else 0 * direction


@torch.no_grad()
def line_search(parameters: Sequence[Tensor], step: Tensor, acceptable: Callable[[], bool]) -> float:
    """Moves the parameters by the largest acceptable share of `step`, and returns it: 0 if none was."""
    start = flat(parameters)

    def move_to(point: Tensor) -> None:
        for each, part in zip(parameters, point.split([each.numel() for each in parameters]), strict=True):
            each.copy_(part.view(each.shape))

    for share in (SHRINK**shrunk for shrunk in range(TRIES)):
        move_to(start + share * step)
        if acceptable():
            return share
    move_to(start)
    return 0.0


class TRPOLearner(PolicyLearner):
    rule_type = CriticOnly

    def _improve(self, rng: np.random.Generator, acted: np.ndarray) -> Figures:
        drift = self._trust_region_step(rng.permutation(np.flatnonzero(acted)))
        return self._epochs(rng) | dict(zip(DRIFT, drift, strict=True))

    def _trust_region_step(self, shuffled: np.ndarray) -> list[float]:
        """Returns the drift that it made. `shuffled` has the rows that are transitions."""
        config, rule, network = self._config, self._rule, self._network
        samples, batch_size = rule.samples, config.learner.batch_size
        parameters = [each for each in network.policy.parameters() if each.requires_grad]
        gain = samples.weight * samples.normalised() / len(shuffled)  # of each row, at a ratio of 1

        gradient = torch.zeros_like(flat(parameters))
        for number, x in enumerate(self._inputs(rule.states)):
            part = slice(number * batch_size, (number + 1) * batch_size)
            ratio = samples.take(part).ratio(network.preferences(x, network.prepared()))
            gradient += flat(torch.autograd.grad(ratio @ gain[part], parameters))

        some = rule.states[torch.from_numpy(shuffled[: config.trpo.fisher_samples]).to(self._device)]
        product = fisher_product(
            network.preferences(network.inputs(self._frames, some), network.prepared()), parameters
        )

        def fisher(vector: Tensor) -> Tensor:
            self.beats += 1
            return product(vector)

        step = natural_step(gradient, fisher, config.trpo)
        self._check_results(step.sum().cpu().numpy())
        drifts = [samples.drift(samples.anchor, config.ppo.clip).tolist()]

        def acceptable() -> bool:
            log_probs = self._log_probs()
            drifts.append(samples.drift(log_probs, config.ppo.clip).tolist())
            return drifts[-1][0] <= config.trpo.max_kl and bool((samples.ratio(log_probs) - 1) @ gain > 0)

        return drifts[-1 if line_search(parameters, step, acceptable) else 0]
