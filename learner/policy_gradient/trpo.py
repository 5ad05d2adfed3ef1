"""TRPO's step (Schulman et al., 2015): the natural gradient, then a line search under the KL limit."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from apexq_core.config import TRPOConfig
from learner.policy_gradient.maths import kl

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
