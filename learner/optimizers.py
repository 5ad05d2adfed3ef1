"""Optimizers whose state exists from the start and never moves, so that CUDA can capture their step.

They do not derive from torch.optim.Optimizer, whose first use spends seconds importing the compiler.
"""

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from apexq_core.compiled import compiled


class Optimizer:
    state: dict[str, list[Tensor]]  # of each kind, a tensor for each parameter

    def __init__(self, parameters: list[Tensor], lr: float, eps: float) -> None:
        self._parameters, self._eps = parameters, eps
        # A tensor, so that a captured step follows a schedule. CUDA's fused Adam takes only float32.
        like = parameters[0]
        self.lr = torch.tensor(lr, dtype=torch.float64 if like.is_cpu else torch.float32, device=like.device)
        self.state = {name: [torch.zeros_like(each) for each in parameters] for name in ("mean", "square")}

    def step(self, gradients: list[Tensor]) -> None:
        raise NotImplementedError

    def between_steps(self, updates: int) -> None:
        """For what a captured graph cannot hold."""


class Adam(Optimizer):
    def __init__(self, parameters: list[Tensor], lr: float, eps: float, decay: float = 0.999) -> None:
        super().__init__(parameters, lr, eps)
        self._decay, self.state["step"] = decay, [each.new_zeros(()) for each in parameters]

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        adam(
            self._parameters,
            gradients,
            exp_avgs=self.state["mean"],
            exp_avg_sqs=self.state["square"],
            max_exp_avg_sqs=[],
            state_steps=self.state["step"],
            fused=True,
            capturable=self._parameters[0].is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=self._decay,
            lr=self.lr,
            weight_decay=0.0,
            eps=self._eps,
            maximize=False,
        )


class CentredRMSprop(Optimizer):
    """RMSprop as the DQN papers use it (Graves, 2013), with `eps` under the root.

    torch adds `eps` outside the root, where the papers' values would damp hundreds of times less.
    """

    DECAY = 0.95

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        mean, square = self.state["mean"], self.state["square"]
        if mean[0].is_cpu:
            constants = np.array([self.lr.item(), self._eps, 1 - self.DECAY], np.float32)
            for tensors in zip(self._parameters, gradients, mean, square, strict=True):
                # A gradient is laid out like its parameter, so all four are in the same order.
                _rmsprop(*(each.detach().numpy().ravel("K") for each in tensors), *constants)
        else:
            self._step_with_torch(gradients)

    def _step_with_torch(self, gradients: list[Tensor]) -> None:
        mean, square = self.state["mean"], self.state["square"]
        torch._foreach_lerp_(mean, gradients, 1 - self.DECAY)
        torch._foreach_mul_(square, self.DECAY)
        torch._foreach_addcmul_(square, gradients, gradients, 1 - self.DECAY)
        spread = torch._foreach_addcmul(square, mean, mean, -1)
        torch._foreach_clamp_min_(spread, 0.0)  # rounding can take a steady gradient's variance below 0
        torch._foreach_add_(spread, self._eps)
        torch._foreach_sqrt_(spread)
        torch._foreach_div_(spread, self.lr)
        torch._foreach_addcdiv_(self._parameters, gradients, spread, -1)


@compiled
def _rmsprop(
    weight: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    lr: float,
    eps: float,
    share: float,
) -> None:
    """The step in one pass over memory, where torch makes eight."""
    for i in range(len(weight)):
        mean[i] += share * (gradient[i] - mean[i])
        square[i] += share * (gradient[i] * gradient[i] - square[i])
        variance = np.maximum(square[i] - mean[i] * mean[i], np.float32(0))
        weight[i] -= lr * gradient[i] / np.sqrt(variance + eps)
