"""The part of an implicit quantile network (Dabney et al., 2018) that asks for quantiles."""

import math

import torch
from torch import Tensor, nn

COSINES = 64


class Fractions(nn.Module):
    """One fraction lies in each of `count` equal shares of [0, 1]: where noise puts it, or in the middle."""

    def __init__(self, count: int, features: int) -> None:
        super().__init__()
        self.noise_size, self.embedding = count, nn.Linear(COSINES, features)
        nn.init.ones_(self.embedding.bias)  # so that features pass from the start

    def drawn(self, noise: Tensor | None) -> Tensor:
        """[rows, N]. `noise` is as `draw_noise` gives it, and these are its last numbers."""
        shares = torch.arange(self.noise_size, device=self.embedding.bias.device)[None]
        if noise is None:
            return (shares + 0.5) / self.noise_size
        own = noise[:, -self.noise_size :]
        return (shares + (1 + (own * own.abs() / 2**0.5).erf()) / 2) / self.noise_size

    def forward(self, features: Tensor, noise: Tensor | None) -> Tensor:
        """[B, F] -> [B × N, F]."""
        angles = self.drawn(noise)[..., None] * math.pi * torch.arange(COSINES, device=features.device)
        return (features[:, None] * self.embedding(angles.cos()).relu().to(features.dtype)).flatten(0, 1)
