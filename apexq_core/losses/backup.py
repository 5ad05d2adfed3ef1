"""What a target takes from the next state: the best action's estimate, or Munchausen's soft one."""

from collections.abc import Callable

import torch
from torch import Tensor

from apexq_core.config import LearnerConfig
from apexq_core.maths import td
from apexq_core.objectives import Batch, Estimator


def backed_up(
    config: LearnerConfig,
    batch: Batch,
    online: Estimator,
    target: Estimator,
    value: Callable[[Tensor], Tensor],
    linear: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """The reward [B], and the next state's estimate [B, ...] in the form that `linear` gives.

    That is one which can be averaged over actions, such as values or probabilities.
    """
    priced = target(batch.next_state)
    if not config.munchausen:
        best = value(online(batch.next_state) if config.double else priced).argmax(dim=1)
        return batch.reward, linear(td.of_action(priced, best))
    temperature = config.munchausen_temperature
    policy = (value(priced) / temperature).softmax(dim=1)
    entropy = -temperature * torch.xlogy(policy, policy).sum(dim=1)
    bonus = config.munchausen * td.log_policy(value(target(batch.state)), batch.action, temperature)
    each = linear(priced)
    mean = (policy.view(*policy.shape, *[1] * (each.ndim - 2)) * each).sum(dim=1)
    return batch.reward + bonus + batch.discount * entropy, mean
