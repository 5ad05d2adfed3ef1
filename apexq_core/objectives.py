"""The door that the DQN family's built-in objectives share with a user's.

docs/extending.md gives the contract. The learner calls an objective for its loss, and actors for first
priorities.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from apexq_core.task import ILLEGAL

Estimator = Callable[[Any], Tensor]  # states -> [B, A], or [B, A, width]


class Batch(NamedTuple):
    state: Any  # as the networks take them
    action: Tensor  # [B] int64
    reward: Tensor  # [B] discounted sum over k <= n steps
    discount: Tensor  # [B] gamma**k, or 0 after termination
    next_state: Any  # k steps on; None if `reward` is a whole λ-return
    weight: Tensor  # [B] importance weights
    fractions: Tensor | None = None  # [1, N] of `online(state)`, with network.quantiles; actors have none


class Loss(NamedTuple):
    loss: Tensor  # [B], which is then weighted and averaged; or one number
    priorities: Tensor  # [B]; the sign does not count
    metrics: Mapping[str, Tensor] = {}


@dataclass
class Pass:
    """A network as an objective gets it: call it with states for their estimates."""

    module: Any
    noise: Tensor | None = None
    own_noise: tuple[Tensor, Tensor | None] | None = None  # states that get another draw, and that draw

    def __post_init__(self) -> None:
        self._prepared = self.module.prepared()

    def __call__(self, states: Tensor) -> Tensor:
        noise = self.own_noise[1] if self.own_noise and states is self.own_noise[0] else self.noise
        return self.module.estimates(states, self._prepared, noise)


@dataclass(frozen=True)
class Recalled:
    """Stands for states whose estimates are at hand. The objective's networks are then `RECALLING`."""

    online: Tensor
    target: Tensor


RECALLING = attrgetter("online"), attrgetter("target")


class Objective(nn.Module):
    """Holds a function or an object of either origin. As part of the network, its state goes with that."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        super().__init__()
        self.rule, self.width = rule, getattr(rule, "width", None)

    def value(self, estimates: Tensor) -> Tensor:
        """[B, A], which play is greedy on."""
        return self.rule.value(estimates) if hasattr(self.rule, "value") else estimates

    def worst(self, estimates: Tensor) -> Tensor:
        """What stands in for the estimate of an illegal action, so that no target picks that."""
        if not getattr(self.rule, "logits", False):
            return estimates.new_full((), ILLEGAL)
        return ILLEGAL * torch.arange(estimates.shape[-1], device=estimates.device)

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        """With one number as the loss."""
        loss, priorities, metrics = Loss(*self.rule(batch, online, target))
        if loss.shape not in ((), batch.weight.shape):
            raise ValueError(f"the loss should be one number, or one for each sample, not {list(loss.shape)}")
        return Loss((batch.weight * loss).mean() if loss.ndim else loss, priorities.detach().float(), metrics)
