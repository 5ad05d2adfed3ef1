"""Optimizers whose step CUDA can capture."""

from collections.abc import Iterable

import torch
from torch import Tensor

from apexq_core.config import LearnerConfig


class CentredRMSprop(torch.optim.Optimizer):
    """RMSprop as the DQN papers use it (Graves, 2013), with `eps` under the root.

    torch adds `eps` outside the root, where the papers' values would damp a thousand times less.
    """

    DECAY = 0.95

    def __init__(self, parameters: Iterable[Tensor], lr: float, eps: float) -> None:
        super().__init__(parameters, {"lr": lr, "eps": eps})
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter] = {name: torch.zeros_like(parameter) for name in ("mean", "square")}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        parameters = group["params"]
        gradients = [parameter.grad for parameter in parameters]
        mean, square = ([self.state[each][name] for each in parameters] for name in ("mean", "square"))
        torch._foreach_lerp_(mean, gradients, 1 - self.DECAY)
        torch._foreach_mul_(square, self.DECAY)
        torch._foreach_addcmul_(square, gradients, gradients, 1 - self.DECAY)
        spread = torch._foreach_addcmul(square, mean, mean, -1)
        torch._foreach_clamp_min_(spread, 0.0)  # rounding can take a steady gradient's variance below 0
        torch._foreach_add_(spread, group["eps"])
        torch._foreach_sqrt_(spread)
        torch._foreach_addcdiv_(parameters, gradients, spread, -group["lr"])


def make_optimizer(config: LearnerConfig, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    if config.optimizer == "rmsprop":
        return CentredRMSprop(parameters, config.lr, config.optimizer_eps)
    capturable = config.device == "cuda"
    return torch.optim.Adam(
        parameters, config.lr, eps=config.optimizer_eps, fused=True, capturable=capturable
    )
