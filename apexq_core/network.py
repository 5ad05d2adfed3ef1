"""The Q-network of Mnih et al. (2015), with the dueling head of Wang et al. (2016)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from apexq_core.config import NetworkConfig
from apexq_core.messages import Arrays
from apexq_core.task import Spec

TILE = 4  # the first convolution's stride


class QNetwork(nn.Module):
    """Maps uint8 stacks [B, stack, H, W] to float32 action values [B, A].

    The first layer, 8×8 at stride 4, is computed as the equal 2×2 convolution over 4×4 tiles of pixels:
    64 input channels fill a GPU's matrix units, and 4 do not. The trunk computes in `dtype`; the
    parameters and the head stay float32.
    """

    centre: Tensor

    def __init__(self, config: NetworkConfig, spec: Spec, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.config, self.dtype = config, dtype
        tiles = [size // TILE for size in spec.frame_shape]
        tile_channels = spec.stack * TILE * TILE
        first, second, third = config.channels
        self.convs = nn.ModuleList(
            [nn.Conv2d(tile_channels, first, 2), nn.Conv2d(first, second, 4, 2), nn.Conv2d(second, third, 3)]
        )
        height, width = ((size - 5) // 2 - 1 for size in tiles)
        hidden = config.hidden * (2 if config.dueling else 1)
        self.hidden = nn.Linear(height * width * third, hidden)
        self.norm = nn.LayerNorm(hidden) if config.layer_norm else nn.Identity()
        self.advantage = nn.Linear(config.hidden, spec.actions)
        self.value = nn.Linear(config.hidden, 1) if config.dueling else None
        self.register_buffer("centre", torch.zeros(*tiles, tile_channels, dtype=torch.uint8))
        with torch.no_grad():
            for head in filter(None, (self.advantage, self.value)):
                for parameter in head.parameters():
                    parameter.mul_(config.head_init_scale)
        self.convs.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, stacks: Tensor) -> Tensor:
        return self.q_values(self.inputs(stacks))

    def inputs(self, stacks: Tensor) -> Tensor:
        """Tiled, centred pixels, which networks with the same centre can share.

        They stay whole numbers, which bfloat16 holds exactly; the scale goes into the first weights.
        """
        pixels = _tiled(stacks).to(self.dtype)
        if self.config.centre_input:
            pixels.sub_(self.centre.to(self.dtype))
        return pixels.permute(0, 3, 1, 2)

    def q_values(self, x: Tensor) -> Tensor:
        for index, conv in enumerate(self.convs):
            assert isinstance(conv, nn.Conv2d) and conv.bias is not None
            weight = conv.weight if index else conv.weight * (self.config.input_scale / 255)
            x = F.conv2d(x, weight.to(self.dtype), conv.bias.to(self.dtype), conv.stride).relu_()
        x = x.permute(0, 2, 3, 1).flatten(1)
        x = F.linear(x, self.hidden.weight.to(self.dtype), self.hidden.bias.to(self.dtype))
        x = self.norm(x.float()).relu()
        if self.value is None:
            return self.advantage(x)
        value_stream, advantage_stream = x.chunk(2, dim=1)
        advantage = self.advantage(advantage_stream)
        return self.value(value_stream) + advantage - advantage.mean(dim=1, keepdim=True)

    def centre_on(self, frames: Tensor) -> None:
        """Take the mean of uint8 `frames` [N, H, W] as the zero of every frame of a stack."""
        mean = frames.mean(dim=0, dtype=torch.float32).round().to(torch.uint8)
        stack = self.centre.shape[-1] // TILE**2
        self.centre.copy_(_tiled(mean.repeat(1, stack, 1, 1))[0])

    def arrays(self) -> Arrays:
        return {name: to_array(tensor) for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: Arrays) -> None:
        """Copy in place, so that a captured graph sees the new values."""
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def to_array(tensor: Tensor) -> np.ndarray:
    """A C-ordered copy on the host."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()


def _tiled(stacks: Tensor) -> Tensor:
    """[B, S, H, W] -> [B, H/4, W/4, S×16]. Each row of a tile moves as one int32."""
    batch, stack, height, width = stacks.shape
    rows = stacks.view(torch.int32).view(batch, stack, height // TILE, TILE, width // TILE)
    return rows.permute(0, 2, 4, 1, 3).contiguous().view(torch.uint8).flatten(3)
