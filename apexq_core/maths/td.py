"""Temporal-difference maths. A distribution is over the W evenly spaced returns in `support`."""

import torch
from torch import Tensor

SQUASH_SLOPE = 1e-3


def of_action(estimates: Tensor, action: Tensor) -> Tensor:
    """[B, A, ...] and [B] -> [B, ...]."""
    index = action.view(-1, *[1] * (estimates.ndim - 1)).expand(-1, 1, *estimates.shape[2:])
    return estimates.gather(1, index).squeeze(1)


def q_target(
    reward: Tensor,  # [B] discounted sum over k <= n steps
    discount: Tensor,  # [B] gamma**k, or 0 after termination
    chooser: Tensor,  # [B, A] picks the next action
    priced: Tensor,  # [B, A] the target network's values
) -> Tensor:
    """With the online network as the chooser this is double Q-learning (van Hasselt et al., 2016); with the
    target network, plain Q-learning."""
    return reward + discount * of_action(priced, chooser.argmax(dim=1))


def log_policy(q: Tensor, action: Tensor, temperature: float) -> Tensor:
    """τ·log π(a) for π = softmax(q/τ), no lower than -1 (Vieillard et al., 2020). [B, A], [B] -> [B]."""
    return (temperature * of_action((q / temperature).log_softmax(dim=1), action)).clamp(min=-1)


def squashed(x: Tensor) -> Tensor:
    """sign(x)(√(|x| + 1) - 1) + εx (Pohlen et al., 2018), in a form that is exact near 0."""
    return x / ((x.abs() + 1).sqrt() + 1) + SQUASH_SLOPE * x


def unsquashed(y: Tensor) -> Tensor:
    """With u = √(|x| + 1) - 1, |y| is εu² + (1 + 2ε)u, and |x| is u(u + 2)."""
    slope = 1 + 2 * SQUASH_SLOPE
    signed = 2 * y / (slope + (slope**2 + 4 * SQUASH_SLOPE * y.abs()).sqrt())
    return signed * (signed.abs() + 2)


def expected(log_probs: Tensor, support: Tensor) -> Tensor:
    """[..., W] -> [...]."""
    return (log_probs.exp() * support).sum(dim=-1)


def project(
    returns: Tensor,  # [B, W] any numbers
    mass: Tensor,  # [B, W] their probabilities
    support: Tensor,  # [W]
) -> Tensor:
    """Share each return's mass between the two atoms around it. Those outside go to the nearer end."""
    last = len(support) - 1
    place = ((returns - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    below = place.long().clamp(0, last - 1)  # so that on an atom, too, the two shares add up to 1
    above_share = mass * (place - below)
    projected = torch.zeros_like(mass).scatter_add_(1, below, mass - above_share)
    return projected.scatter_add_(1, below + 1, above_share)


def divergence(target: Tensor, log_probs: Tensor) -> Tensor:
    """KL(target ‖ estimate), for probabilities and log-probabilities [B, W]."""
    return (torch.xlogy(target, target) - target * log_probs).sum(dim=1)


def td_losses(td_error: Tensor, huber_delta: float | None) -> Tensor:
    """Half the square; past `huber_delta` it grows linearly, which clips the error in the gradient."""
    if huber_delta is None:
        return td_error.square() / 2
    return torch.nn.functional.huber_loss(
        td_error, torch.zeros_like(td_error), reduction="none", delta=huber_delta
    )
