"""Temporal-difference maths, for the learner's loss and the actors' first priorities.

An estimate of a return has W numbers: its value (W = 1, and `support` is None), or the log-probabilities
of the W evenly spaced returns in `support` (C51; Bellemare et al., 2017).
"""

import torch
from torch import Tensor


def expected(estimates: Tensor, support: Tensor | None) -> Tensor:
    """[..., W] -> [...]."""
    return estimates[..., 0] if support is None else (estimates.exp() * support).sum(dim=-1)


def of_action(estimates: Tensor, action: Tensor) -> Tensor:
    """[B, A, W] and [B] -> [B, W]."""
    return estimates.gather(1, action[:, None, None].expand(-1, 1, estimates.shape[2])).squeeze(1)


def bootstrap_estimate(
    chooser: Tensor,  # [B, A, W] picks the action
    target: Tensor,  # [B, A, W] prices it
    support: Tensor | None,
) -> Tensor:
    """The return of a state. With the online network as the chooser this is double Q-learning
    (van Hasselt et al., 2016); with the target network, plain Q-learning."""
    return of_action(target, expected(chooser, support).argmax(dim=1))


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


def errors(
    estimate: Tensor,  # [B, W] for the action taken
    reward: Tensor,  # [B] discounted sum over k <= n steps
    discount: Tensor,  # [B] gamma**k, or 0 after termination
    bootstrap: Tensor,  # [B, W] for the state k steps on
    support: Tensor | None,
) -> Tensor:
    """TD errors or, for distributions, the KL divergences of the projected targets from the estimates."""
    if support is None:
        return reward + discount * bootstrap[:, 0] - estimate[:, 0]
    target = project(reward[:, None] + discount[:, None] * support, bootstrap.exp(), support)
    return (torch.xlogy(target, target) - target * estimate).sum(dim=1)


def td_losses(td_error: Tensor, huber_delta: float | None) -> Tensor:
    """Half the square; past `huber_delta` it grows linearly, which clips the error in the gradient."""
    if huber_delta is None:
        return td_error.square() / 2
    return torch.nn.functional.huber_loss(
        td_error, torch.zeros_like(td_error), reduction="none", delta=huber_delta
    )
