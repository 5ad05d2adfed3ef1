"""What all Q-networks share, and that of Mnih et al. (2015). The dueling head is Wang et al.'s (2016)."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from apexq_core.config import NetworkConfig
from apexq_core.messages import Arrays
from apexq_core.pixels import TILE, gather_input, tiled
from apexq_core.task import Spec

KERNELS, STRIDES = (2, 4, 3), (1, 2, 1)  # over tiles


class Network(nn.Module):
    """Maps uint8 stacks [B, stack, H, W] to float32 action values [B, A]."""

    config: NetworkConfig
    centre: Tensor

    def forward(self, stacks: Tensor) -> Tensor:
        return self.q_values(self.inputs(stacks.flatten(0, 1)), self.trunk())

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        """For the stacks `frames[index]`, or for all in order. Networks with one centre can share them."""
        raise NotImplementedError

    def observed(self, observations: Tensor) -> Tensor:
        """The inputs for states as users hold them, in operations that ONNX has."""
        raise NotImplementedError

    def trunk(self) -> list[Tensor]:
        """Weights as a pass uses them, where that takes work. Several passes can share them."""
        return []

    def q_values(self, x: Tensor, trunk: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def centre_on(self, frames: Tensor) -> None:
        """Take the mean of uint8 `frames` [N, H, W] as the input's zero."""
        raise NotImplementedError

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

    def _add_head(self, features: int, actions: int) -> None:
        config = self.config
        hidden = config.hidden * (2 if config.dueling else 1)
        self.hidden = nn.Linear(features, hidden)
        self.norm = nn.LayerNorm(hidden) if config.layer_norm else nn.Identity()
        self.advantage = nn.Linear(config.hidden, actions)
        self.value = nn.Linear(config.hidden, 1) if config.dueling else None
        with torch.no_grad():
            for head in filter(None, (self.advantage, self.value)):
                for parameter in head.parameters():
                    parameter.mul_(config.head_init_scale)

    def _head(self, hidden: Tensor) -> Tensor:
        x = self.norm(hidden.float()).relu()
        if self.value is None:
            return self.advantage(x)
        value_stream, advantage_stream = x.chunk(2, dim=1)
        advantage = self.advantage(advantage_stream)
        return self.value(value_stream) + advantage - advantage.mean(dim=1, keepdim=True)


class QNetwork(Network):
    """For stacks of grey frames.

    The first layer, 8×8 at stride 4, is computed as the equal 2×2 convolution over 4×4 tiles of pixels:
    64 input channels fill a GPU's matrix units, and 4 do not. The trunk computes in `dtype`; the
    parameters and the head stay float32.
    """

    def __init__(self, config: NetworkConfig, spec: Spec, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.config, self.dtype = config, dtype
        tiles = [size // TILE for size in spec.frame_shape]
        tile_channels = spec.stack * TILE * TILE
        widths = (tile_channels, *config.channels)
        self.convs = nn.ModuleList(map(nn.Conv2d, widths, config.channels, KERNELS, STRIDES))
        height, width = ((size - 5) // 2 - 1 for size in tiles)
        self._add_head(height * width * widths[-1], spec.actions)
        self.register_buffer("centre", torch.zeros(*tiles, tile_channels, dtype=torch.uint8))
        self.convs.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def freeze(self) -> Self:
        """Holds the trunk in `dtype`, which saves a cast in every pass."""
        for module in (self.convs, self.hidden):
            module.to(self.dtype)
        return self.requires_grad_(False)

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        """They are not scaled: the scales go into the first weights."""
        return gather_input(frames, index, self.centre, self.dtype).permute(0, 3, 1, 2)

    def observed(self, observations: Tensor) -> Tensor:
        return F.pixel_unshuffle(observations.to(self.dtype), TILE) - self.centre.permute(2, 0, 1).to(
            self.dtype
        )

    def trunk(self) -> list[Tensor]:
        first, *rest = (*self.convs.parameters(), *self.hidden.parameters())
        by_frame = first.float().unflatten(1, (-1, TILE**2))
        if self.config.still_scale != 1:
            by_frame = by_frame - (1 - self.config.still_scale) * by_frame.mean(dim=1, keepdim=True)
        first = (by_frame * (self.config.input_scale / 255)).flatten(1, 2)
        return [
            first.to(self.dtype, memory_format=torch.channels_last),
            *(each.to(self.dtype) for each in rest),
        ]

    def q_values(self, x: Tensor, trunk: list[Tensor]) -> Tensor:
        for index, stride in enumerate(STRIDES):
            x = F.conv2d(x, trunk[2 * index], trunk[2 * index + 1], stride).relu_()
        return self._head(F.linear(x.permute(0, 2, 3, 1).flatten(1), *trunk[-2:]))

    def centre_on(self, frames: Tensor) -> None:
        mean = frames.mean(dim=0, dtype=torch.float32).round().to(torch.uint8)
        stack = self.centre.shape[-1] // TILE**2
        self.centre.copy_(tiled(mean.repeat(1, stack, 1, 1))[0])


def to_array(tensor: Tensor) -> np.ndarray:
    """A C-ordered copy on the host. NumPy has no bfloat16."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, memory_format=torch.contiguous_format, copy=True).numpy()
