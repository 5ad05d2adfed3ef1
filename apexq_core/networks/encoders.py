"""Networks for Gymnasium's observations, and around a user's own layers."""

import math

import torch
from torch import Tensor, nn

from apexq_core.config import NetworkConfig
from apexq_core.networks.network import HeadedNetwork
from apexq_core.networks.plans import impala
from apexq_core.networks.torsos import Impala
from apexq_core.objectives import Objective
from apexq_core.task import Spec

ROUNDING = 1e-6  # of its mean: a feature that varies less in the warm-up is taken to be constant
SMALL_SPREAD, SMALL_LIMIT = 1e-3, 100  # one that varies this little may grow later, so its input is limited
USUAL_SPREAD = 0.01
USUAL_PEAKS = (0.1, 10)  # an image whose largest value lies outside these is scaled
FINE_SIDE = 12  # convolutions halve an image until it is about this small


class EncoderNetwork(HeadedNetwork):
    """An encoder, the hidden layer and the head, all in float32.

    The encoder gets images as [B, C, H, W], over 255 if they are bytes; vectors as [B, D]; and a discrete
    observation as a one-hot vector.
    """

    spread: Tensor

    def __init__(self, config: NetworkConfig, spec: Spec, objective: Objective | None = None) -> None:
        super().__init__()
        self.config = config
        self._seen = seen = spec.state
        size = math.prod(seen.shape) if seen.kind == "vector" else 1
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        example = self.observed(torch.zeros(2, *seen.shape, dtype=getattr(torch, seen.dtype)))
        shape = tuple(example.shape[1:])
        self.encoder: nn.Module = spec.encoder(shape) if spec.encoder else _default_encoder(config, shape)
        self.eval()  # dropout and batch statistics would make an action's value depend on chance
        with torch.no_grad():
            self._add_head(self.encoder(example).flatten(1).shape[1], spec.actions, objective)

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        return self.observed(self._values(frames if index is None else frames[index]))

    def observed(self, observations: Tensor) -> Tensor:
        seen = self._seen
        if seen.kind == "discrete":
            classes = torch.arange(seen.classes.start, seen.classes.stop, device=observations.device)
            return (observations[:, None] == classes).float()
        if seen.kind == "vector":
            scaled = (observations.reshape(-1, len(self.centre)).float() - self.centre) / self.spread
            return scaled.where(self.spread > SMALL_SPREAD, scaled.clamp(-SMALL_LIMIT, SMALL_LIMIT))
        pixels = observations.float() / (self.spread * 255 if seen.dtype == "uint8" else self.spread)
        if len(seen.shape) == 2:
            return pixels[:, None]
        return pixels if seen.channels_first else pixels.permute(0, 3, 1, 2)

    def estimates(self, x: Tensor, prepared: list[Tensor], noise: Tensor | None = None) -> Tensor:
        return self._head(self.encoder(x).flatten(1), noise)

    def centre_on(self, frames: Tensor) -> None:
        """Features come in any units, so each of a vector's is also scaled to a spread of 1."""
        if self._seen.kind == "vector":
            spread, mean = torch.std_mean(self._values(frames).reshape(len(frames), -1), dim=0, correction=0)
            if self.config.centre_input == "unusual":
                usual = (spread > USUAL_SPREAD) & (mean.abs() + spread < USUAL_PEAKS[1])
                spread, mean = spread.masked_fill(usual, 1), mean.masked_fill(usual, 0)
            self.centre.copy_(mean)
            self.spread.copy_(spread.where(spread > (ROUNDING * mean.abs()).clamp(1e-30, SMALL_SPREAD), 1))
        elif self._seen.kind == "image" and self.config.encoder is None:
            peak = self.inputs(frames).abs().max().item()
            self.spread.fill_(peak if peak and not USUAL_PEAKS[0] < peak < USUAL_PEAKS[1] else 1)

    def _values(self, frames: Tensor) -> Tensor:
        return frames.flatten().view(getattr(torch, self._seen.dtype)).view(-1, *self._seen.shape)


def _default_encoder(config: NetworkConfig, shape: tuple[int, ...]) -> nn.Module:
    if len(shape) == 1:
        return nn.Sequential(nn.Linear(shape[0], 2 * config.hidden), nn.ReLU())
    if config.torso == "impala":
        return Impala(impala(shape[0], shape[1], config.channels))
    layers: list[nn.Module] = []
    planes, side = shape[0], min(shape[1:])
    for width in config.channels:
        stride = 4 if side > 5 * FINE_SIDE else 2 if side > FINE_SIDE else 1
        layers += [nn.Conv2d(planes, width, 2 * stride + (stride == 1), stride, padding=1), nn.ReLU()]
        planes, side = width, side // stride
    return nn.Sequential(*layers)
