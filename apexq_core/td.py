"""Temporal-difference maths, for the learner's loss and the actors' first priorities."""

import torch
from torch import Tensor


def bootstrap_value(
    q_chooser: Tensor,  # [B, A] picks the action
    q_target: Tensor,  # [B, A] prices it
) -> Tensor:
    """The value of a state. With the online network as the chooser this is double Q-learning
    (van Hasselt et al., 2016); with the target network, plain Q-learning."""
    return q_target.gather(1, q_chooser.argmax(dim=1, keepdim=True)).squeeze(1)


def weighted_huber(
    td_error: Tensor,  # [B]
    weight: Tensor,  # [B] importance weights
    delta: float,
) -> Tensor:
    losses = torch.nn.functional.huber_loss(
        td_error, torch.zeros_like(td_error), reduction="none", delta=delta
    )
    return (weight * losses).mean()
