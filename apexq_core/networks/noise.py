"""Linear layers with learned, factorised Gaussian noise (Fortunato et al., 2018).

Noise is an input: a row for each state, or one row for all. No noisy weight matrix is ever formed.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Linear(nn.Linear):
    """With `sigma` it also learns how much noise each weight gets."""

    def __init__(self, inputs: int, outputs: int, sigma: float | None = None) -> None:
        super().__init__(inputs, outputs)
        self.noise_size = 0 if sigma is None else inputs + outputs
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma / inputs**0.5))
            self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma / inputs**0.5))

    def forward(self, x: Tensor, noise: Tensor | None = None, weights: Sequence[Tensor] = ()) -> Tensor:
        """Without `noise` the mean weights act. `weights` stand in for the parameters."""
        weight, bias, *sigmas = (
            weights or self._parameters.values()
        )  # `parameters` would take longer than a small pass
        assert weight is not None
        y = F.linear(x, weight, bias)
        if noise is None or not sigmas:
            return y
        noise_in, noise_out = noise.to(x.dtype).split([self.in_features, self.out_features], dim=1)
        return y.addcmul(F.linear(x * noise_in, *sigmas), noise_out)


def draw_noise(out: Tensor, generator: torch.Generator) -> None:
    """Fill `out` with sign(x)·√|x| of standard normal x."""
    out.normal_(generator=generator)
    torch.copysign(out.abs().sqrt_(), out, out=out)
