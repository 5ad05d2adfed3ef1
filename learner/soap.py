"""SOAP (Vyas et al., 2024): Adam, in a basis in which each axis of a layer's gradient is uncorrelated."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from learner.optimizers import Adam, Optimizer

LONGEST_AXIS = 600  # a longer one keeps its own basis, as a rotation would cost more than the layer
WARMUP = 50  # steps over which the rate rises, while the bases are still settling
NOTE_PERIOD, NOTE_SHARE = 4, 0.04  # a gradient is added to the covariances that often, with that weight
EARLY = 400  # until this step the bases are renewed twice as often
RENEW_PERIOD = 40


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided([tensor.numel()], [1])


def _rotated(x: Tensor, bases: Sequence[Tensor], back: bool = False) -> Tensor:
    """`bases` has a matrix for each axis of `x`, with the new directions as columns, or an empty one."""
    shape = x.shape
    for axis, basis in enumerate(bases):
        if basis.numel() and axis == len(shape) - 1:
            x = x.to(basis.dtype).reshape(-1, shape[axis]) @ (basis.T if back else basis)
        elif basis.numel():
            x = x.to(basis.dtype).reshape(*shape[:axis], shape[axis], -1)
            x = (basis if back else basis.T) @ x
    return x.reshape(shape).float()


class Soap(Optimizer):
    """`axes` gives the shape in which a parameter is seen. Each step's rotations are made in `dtype`."""

    def __init__(
        self,
        parameters: list[Tensor],
        lr: float,
        eps: float,
        axes: Callable[[Tensor], tuple[int, ...]],
        dtype: torch.dtype,
    ) -> None:
        self._parameters, self._dtype = parameters, dtype
        self._weights = [_in_memory_order(each).view(axes(each)) for each in parameters]
        self._steps = [torch.zeros_like(each) for each in self._weights]  # Adam's, in the rotated space
        self._adam = Adam(self._steps, lr, eps, decay=0.99)
        self.lr, self.state = self._adam.lr, self._adam.state

        def identity(weight: Tensor, axis: int) -> Tensor:
            size = weight.shape[axis] if axis < weight.ndim > 1 else 0
            return torch.eye(size if 1 < size <= LONGEST_AXIS else 0, device=weight.device)

        self._bases = [[identity(each, axis) for axis in range(3)] for each in self._weights]
        self._covariances = [[0 * each for each in own] for own in self._bases]
        for name, tensors in {"basis": self._bases, "covariance": self._covariances}.items():
            self.state |= {f"{name}{axis}": [own[axis] for own in tensors] for axis in range(3)}

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        # A gradient is laid out like its parameter. In a captured graph these views stay valid.
        self._gradients = [
            _in_memory_order(each).view_as(like) for each, like in zip(gradients, self._weights, strict=True)
        ]
        bases = [[each.to(self._dtype) if each.numel() else each for each in own] for own in self._bases]
        torch._foreach_zero_(self._steps)
        self._adam.step(list(map(_rotated, self._gradients, bases)))
        steps = [_rotated(each, own, back=True) for each, own in zip(self._steps, bases, strict=True)]
        torch._foreach_mul_(steps, (self.state["step"][0] / WARMUP).clamp(max=1))
        torch._foreach_add_(self._weights, steps)

    @torch.no_grad()
    def between_steps(self, updates: int) -> None:
        if updates % NOTE_PERIOD == 0 or updates < RENEW_PERIOD // 2:
            for gradient, own in zip(self._gradients, self._covariances, strict=True):
                for axis in (axis for axis, each in enumerate(own) if each.numel()):
                    rows = gradient.to(self._dtype).movedim(axis, 0).flatten(1)
                    own[axis].lerp_((rows @ rows.T).float(), NOTE_SHARE)
        if updates in (5, 10) or updates % (RENEW_PERIOD // 2 if updates < EARLY else RENEW_PERIOD) == 0:
            for each in zip(
                self._bases, self._covariances, self.state["mean"], self.state["square"], strict=True
            ):
                _renew(*each)


def _renew(bases: list[Tensor], covariances: list[Tensor], mean: Tensor, square: Tensor) -> None:
    """One step of the power method towards each covariance's eigenvectors. Adam's moments move along."""
    for axis, (basis, covariance) in enumerate(zip(bases, covariances, strict=True)):
        if basis.numel():
            # The damping keeps the directions in which no gradient has come.
            pushed = covariance @ basis / (covariance.trace() + 1e-30) + 1e-7 * basis
            order = (basis * pushed).sum(dim=0).argsort(descending=True)
            new = torch.linalg.qr(pushed.index_select(1, order)).Q
            change = basis.T @ new
            basis.copy_(new)
            for moment, mix in ((mean, change), (square, change.square())):
                moment.copy_((moment.movedim(axis, -1) @ mix).movedim(-1, axis))
