"""What all networks share, and the one for Atari's frames. The dueling head is Wang et al.'s (2016)."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from apexq_core.config import NetworkConfig
from apexq_core.messages import Arrays
from apexq_core.networks.fractions import Fractions
from apexq_core.networks.noise import Linear
from apexq_core.networks.pixels import TILE, gather_input, tiled
from apexq_core.networks.plans import PLANS
from apexq_core.networks.torsos import TORSOS
from apexq_core.objectives import Objective
from apexq_core.task import ILLEGAL, Spec


class Network(nn.Module):
    """Maps uint8 stacks [B, stack, H, W] to float32 preferences [B, A]: play is greedy on those."""

    memory_size = 0  # of a recurrent one

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, stacks: Tensor) -> Tensor:
        return self.preferences(self.at_start(self.inputs(stacks.flatten(0, 1))), self.prepared())

    def at_start(self, x: Tensor) -> Tensor:
        """What `preferences` takes for the inputs of states that have no past."""
        return x

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        """For the stacks `frames[index]`, or for all in order. Networks with one centre can share them."""
        raise NotImplementedError

    def observed(self, observations: Tensor, legal: Tensor | None = None) -> Tensor:
        """The inputs for states as users hold them, and any masks [B, A], in operations that ONNX has."""
        raise NotImplementedError

    def prepared(self) -> list[Tensor]:
        """Weights as a pass uses them, where that takes work. Several passes can share them."""
        return []

    def preferences(self, x: Tensor, prepared: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def appraise(self, x: Tensor) -> tuple[Tensor, ...]:
        """The preferences and, if they are not values themselves, each state's value."""
        return (self.preferences(x, self.prepared()),)

    def centre_on(self, frames: Tensor) -> None:
        """Take the mean of uint8 `frames` [N, H, W] as the input's zero."""
        raise NotImplementedError

    def axes(self, parameter: Tensor) -> tuple[int, ...]:
        """A shape for its memory that follows its structure, such as outputs, places and channels."""
        return (len(parameter), -1) if parameter.ndim > 1 else (-1,)

    def freeze(self) -> Self:
        """For a network that is never trained."""
        return self.requires_grad_(False)

    def arrays(self) -> Arrays:
        return {name: to_array(tensor) for name, tensor in self.state_dict().items()}

    def fits(self, arrays: Arrays) -> bool:
        shapes = {name: tensor.shape for name, tensor in self.state_dict().items()}
        return shapes == {name: array.shape for name, array in arrays.items()}

    def load_arrays(self, arrays: Arrays) -> None:
        """Copy in place, so that a captured graph sees the new values."""
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


class HeadedNetwork(Network):
    """Features, one hidden layer, and for each action an estimate, whose meaning is the objective's."""

    config: NetworkConfig
    centre: Tensor
    masks = 0  # the count of actions, if an input ends with the flags of those that are legal

    def preferences(self, x: Tensor, prepared: list[Tensor]) -> Tensor:
        return self.valued(self.estimates(x, prepared), x)

    def valued(self, estimates: Tensor, x: Tensor) -> Tensor:
        """[B, A], from the estimates for `x`."""
        if self.objective is None:
            return estimates
        values = self.objective.value(estimates)
        return values.where(x[:, -self.masks :] > 0, ILLEGAL) if self.masks else values

    def estimates(self, x: Tensor, prepared: list[Tensor], noise: Tensor | None = None) -> Tensor:
        """[B, A, *estimate_shape]. `noise` is [B, noise_size], or one row for all."""
        out = self.outputs(x, prepared, noise)
        if not self.masks or out.shape[1] < self.masks:  # a critic
            return out
        legal = F.pad(x[:, -self.masks :], (0, out.shape[1] - self.masks), value=1) > 0
        worst = ILLEGAL if self.objective is None else self.objective.worst(out)
        return out.where(legal[..., None] if self.estimate_shape else legal, worst)

    def outputs(self, x: Tensor, prepared: list[Tensor], noise: Tensor | None = None) -> Tensor:
        """The estimates, before any mask."""
        raise NotImplementedError

    def axes(self, parameter: Tensor) -> tuple[int, ...]:
        if parameter is self.advantage.weight:
            return -1, *self._output_shape, self.config.hidden
        return super().axes(parameter)

    def _add_head(self, features: int, actions: int, objective: Objective | None) -> None:
        config = self.config
        self.estimate_shape = (objective.width,) if objective and objective.width else ()
        implicit = objective is not None and getattr(objective.rule, "implicit", False)
        self._output_shape = () if implicit else self.estimate_shape
        width, sigma = math.prod(self._output_shape), config.noisy_sigma if config.noisy else None
        hidden = config.hidden * (2 if config.dueling else 1)
        self.hidden = Linear(features, hidden, sigma)
        self.norm = nn.LayerNorm(hidden) if config.layer_norm else nn.Identity()
        self.advantage = Linear(config.hidden, actions * width, sigma)
        self.value = Linear(config.hidden, width, sigma) if config.dueling else None
        self.fractions = Fractions(math.prod(self.estimate_shape), features) if implicit else None
        self.objective = objective
        self._noise_sizes = [
            each.noise_size if each else 0
            for each in (self.hidden, self.advantage, self.value, self.fractions)
        ]
        self.noise_size = sum(self._noise_sizes)
        with torch.no_grad():
            for head in filter(None, (self.advantage, self.value)):
                for parameter in (head.weight, head.bias):
                    parameter.mul_(config.head_init_scale)

    def _head(self, features: Tensor, noise: Tensor | None, hidden_weights: Sequence[Tensor] = ()) -> Tensor:
        if self.fractions is not None:
            features, count = self.fractions(features, noise), self.fractions.noise_size
            if noise is not None and len(noise) > 1:
                noise = noise[:, None].expand(-1, count, -1).flatten(0, 1)
        noises = [None] * 3 if noise is None else noise.split(self._noise_sizes, dim=1)
        x = self.norm(self.hidden(features, noises[0], hidden_weights).float()).relu()
        out = self.advantage(x[:, -self.config.hidden :], noises[1]).unflatten(1, (-1, *self._output_shape))
        if self.value is not None:
            value = self.value(x[:, : self.config.hidden], noises[2]).unflatten(1, (1, *self._output_shape))
            out = value + out - out.mean(dim=1, keepdim=True)
        return out if self.fractions is None else out.unflatten(0, (-1, count)).transpose(1, 2)


class PixelNetwork(HeadedNetwork):
    """For stacks of grey frames. It computes in `dtype` up to the head; the parameters stay float32."""

    def __init__(
        self,
        config: NetworkConfig,
        spec: Spec,
        dtype: torch.dtype = torch.float32,
        objective: Objective | None = None,
    ) -> None:
        super().__init__()
        self.config, self.dtype, self._stack, self._halved = config, dtype, spec.stack, spec.halved
        down, across = (PLANS[config.torso](spec.stack, side, config.channels) for side in spec.frame_shape)
        self.convs = TORSOS[config.torso](down)
        self._add_head(down[-1].side * across[-1].side * down[-1].outputs, spec.actions, objective)
        self._last_width = down[-1].outputs
        tiles = [size // TILE for size in spec.frame_shape]
        self.register_buffer("centre", torch.zeros(*tiles, spec.stack * TILE**2, dtype=torch.uint8))
        self.convs.to(memory_format=torch.channels_last)

    def freeze(self) -> Self:
        """Holds those layers in `dtype`, which saves a cast in every pass."""
        for module in (self.convs, self.hidden):
            module.to(self.dtype)
        return self.requires_grad_(False)

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        """They are not scaled: the scales go into the first weights."""
        return gather_input(frames, index, self.centre, self.dtype).permute(0, 3, 1, 2)

    def observed(self, observations: Tensor, legal: Tensor | None = None) -> Tensor:
        pixels = observations.float()
        if self._halved:  # as `task.halved` does
            means = F.avg_pool2d(pixels, 2)
            rounding = ((means + 0.5).floor() - means).detach()  # which lets a saliency map's gradient pass
            pixels = F.pad(means + rounding, [1] * 4)
        return (F.pixel_unshuffle(pixels, TILE) - self.centre.permute(2, 0, 1).float()).to(self.dtype)

    def axes(self, parameter: Tensor) -> tuple[int, ...]:
        if parameter is self.hidden.weight:
            return len(parameter), -1, self._last_width
        return super().axes(parameter)

    def prepared(self) -> list[Tensor]:
        first, *rest = (*self.convs.parameters(), *self.hidden.parameters())
        by_frame = first.float().unflatten(1, (self._stack, -1))
        if self.config.still_scale != 1:
            by_frame = by_frame - (1 - self.config.still_scale) * by_frame.mean(dim=1, keepdim=True)
        first = (by_frame * (self.config.input_scale / 255)).flatten(1, 2)
        return [
            first.to(self.dtype, memory_format=torch.channels_last),
            *(each.to(self.dtype) for each in rest),
        ]

    def outputs(self, x: Tensor, prepared: list[Tensor], noise: Tensor | None = None) -> Tensor:
        split = 2 * len(self.convs)
        x = self.convs.on_tiles(x, prepared[:split])
        return self._head(x.permute(0, 2, 3, 1).flatten(1), noise, prepared[split:])

    def centre_on(self, frames: Tensor) -> None:
        mean = frames.mean(dim=0, dtype=torch.float32).round().to(torch.uint8)
        self.centre.copy_(tiled(mean.repeat(1, self._stack, 1, 1))[0])


def to_array(tensor: Tensor) -> np.ndarray:
    """A C-ordered copy on the host. NumPy has no bfloat16."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, memory_format=torch.contiguous_format, copy=True).numpy()
