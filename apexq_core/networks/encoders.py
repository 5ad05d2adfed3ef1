"""Networks for Gymnasium's observations, and around a user's own layers."""

import math

import torch
from torch import Tensor, nn

from apexq_core.config import NetworkConfig
from apexq_core.networks.network import HeadedNetwork
from apexq_core.networks.plans import PLANS
from apexq_core.networks.torsos import TORSOS, Impala
from apexq_core.objectives import Objective
from apexq_core.task import Observation, Spec

ROUNDING = 1e-6  # of its mean: a feature that varies less in the warm-up is taken to be constant
SMALL_SPREAD, SMALL_LIMIT = 1e-3, 100  # one that varies this little may grow later, so its input is limited
USUAL_SPREAD = 0.01
USUAL_PEAKS = (0.1, 10)  # an image whose largest value lies outside these is scaled
FINE_SIDE = 12  # convolutions halve an image until it is about this small


class EncoderNetwork(HeadedNetwork):
    """An encoder, the hidden layer and the head, all in float32.

    The encoder gets images as [B, C, H, W], over 255 if they are bytes; vectors as [B, D]; a discrete
    observation as a one-hot vector; and a structured one as a vector of all its parts. With action masks,
    the network's input is the encoder's, flattened, and then the mask.
    """

    spread: Tensor

    def __init__(self, config: NetworkConfig, spec: Spec, objective: Objective | None = None) -> None:
        super().__init__()
        self.config, self._seen = config, (seen := spec.state)
        self.masks = spec.masked and len(spec.action_names)
        size = seen.size if seen.kind in ("vector", "parts") else 1
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        example = self._scaled(torch.zeros(2, *seen.shape, dtype=getattr(torch, seen.dtype)))
        self._shape = tuple(example.shape[1:])
        self.encoder: nn.Module = (
            spec.encoder(self._shape) if spec.encoder else _default_encoder(config, seen, self._shape)
        )
        self.eval()  # dropout and batch statistics would make an action's value depend on chance
        with torch.no_grad():
            features = self.encoder(example)
        self._features = tuple(features.shape[1:])
        self._add_head(math.prod(self._features), spec.actions, objective)

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        frames = frames if index is None else frames[index]
        return self.observed(
            self._values(frames), frames.flatten(1)[:, -self.masks :] if self.masks else None
        )

    def observed(self, observations: Tensor, legal: Tensor | None = None) -> Tensor:
        x = self._scaled(observations)
        return x if legal is None else torch.cat([x.flatten(1), legal.float()], dim=1)

    def outputs(self, x: Tensor, prepared: list[Tensor], noise: Tensor | None = None) -> Tensor:
        x = x[:, : -self.masks].unflatten(1, self._shape) if self.masks else x
        return self._head(self.encoder(x).flatten(1), noise)

    def axes(self, parameter: Tensor) -> tuple[int, ...]:
        if parameter is self.hidden.weight and len(self._features) > 1:
            return len(parameter), self._features[0], -1
        return super().axes(parameter)

    def centre_on(self, frames: Tensor) -> None:
        """Features come in any units, so each of a vector's is also scaled to a spread of 1."""
        parts, values = _leaves(self._seen), self._values(frames).reshape(len(frames), -1).float()
        sizes = [each.size for each in parts] if self._seen.parts else values.shape[1]
        for seen, own, centre, spread in zip(
            parts, values.split(sizes, dim=1), self.centre.split(sizes), self.spread.split(sizes), strict=True
        ):
            own = own / _unit(seen)
            if seen.kind == "vector":
                deviation, mean = torch.std_mean(own, dim=0, correction=0)
                if self.config.centre_input == "unusual":
                    usual = (deviation > USUAL_SPREAD) & (mean.abs() + deviation < USUAL_PEAKS[1])
                    deviation, mean = deviation.masked_fill(usual, 1), mean.masked_fill(usual, 0)
                centre.copy_(mean)
                spread.copy_(
                    deviation.where(deviation > (ROUNDING * mean.abs()).clamp(1e-30, SMALL_SPREAD), 1)
                )
            elif seen.kind == "image" and self.config.encoder is None:
                peak = own.abs().max().item()
                spread.fill_(peak if peak and not USUAL_PEAKS[0] < peak < USUAL_PEAKS[1] else 1)

    def _scaled(self, observations: Tensor) -> Tensor:
        seen = self._seen
        if seen.kind == "discrete":
            classes = torch.arange(seen.classes.start, seen.classes.stop, device=observations.device)
            return (observations[:, None] == classes).float()
        if seen.kind == "image":
            return _planes(observations.float() / (self.spread * _unit(seen)), seen)
        x = observations.reshape(-1, seen.size).float()
        if any(_unit(each) != 1 for each in _leaves(seen)):
            pieces = zip(x.split([each.size for each in _leaves(seen)], dim=1), _leaves(seen), strict=True)
            x = torch.cat([piece / _unit(each) for piece, each in pieces], dim=1)
        x = (x - self.centre) / self.spread
        return x.where(self.spread > SMALL_SPREAD, x.clamp(-SMALL_LIMIT, SMALL_LIMIT))

    def _values(self, frames: Tensor) -> Tensor:
        own = frames.flatten(1)[:, : -self.masks or None].flatten()
        return (
            (own.clone() if self.masks else own)
            .view(getattr(torch, self._seen.dtype))
            .view(-1, *self._seen.shape)
        )


class _Branches(nn.ModuleList):
    """For a structured observation: convolutions for each image, and one layer for all the rest."""

    def __init__(self, config: NetworkConfig, parts: list[Observation]) -> None:
        self._parts, images = parts, [each for each in parts if each.kind == "image"]
        shapes = [tuple(_planes(torch.empty(0, *each.shape), each).shape[1:]) for each in images]
        rest = sum(each.size for each in parts if each.kind != "image")
        super().__init__(
            [*(_convolutions(config, shape) for shape in shapes), *([_layer(config, rest)] if rest else [])]
        )

    def forward(self, x: Tensor) -> Tensor:
        pieces = list(zip(x.split([each.size for each in self._parts], dim=1), self._parts, strict=True))
        images = [
            _planes(piece.unflatten(1, each.shape), each) for piece, each in pieces if each.kind == "image"
        ]
        rest = [piece for piece, each in pieces if each.kind != "image"]
        inputs = [*images, *([torch.cat(rest, dim=1)] if rest else [])]
        return torch.cat([branch(own).flatten(1) for branch, own in zip(self, inputs, strict=True)], dim=1)


def _leaves(seen: Observation) -> list[Observation]:
    return [part.seen for part in seen.parts] or [seen]


def _unit(seen: Observation) -> int:
    return 255 if seen.dtype == "uint8" and seen.kind != "flags" else 1


def _planes(images: Tensor, seen: Observation) -> Tensor:
    """[B, *shape] -> [B, C, H, W]. The frames of a stack follow each other as channels."""
    if len(seen.shape) == 2:
        return images[:, None]
    return (images if seen.channels_first else images.movedim(-1, -3)).flatten(1, -3)


def _default_encoder(config: NetworkConfig, seen: Observation, shape: tuple[int, ...]) -> nn.Module:
    if not seen.has_image:
        return _layer(config, shape[0])
    return _Branches(config, _leaves(seen)) if seen.parts else _convolutions(config, shape)


def _layer(config: NetworkConfig, inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * config.hidden), nn.ReLU())


def _convolutions(config: NetworkConfig, shape: tuple[int, ...]) -> nn.Module:
    """`compact` goes on halving after the first, and ends once the image is coarse."""
    if issubclass(torso := TORSOS[config.torso], Impala):
        return torso(PLANS[config.torso](shape[0], shape[1], config.channels))
    layers: list[nn.Module] = []
    planes, side = shape[0], min(shape[1:])
    for width in config.channels:
        later = config.torso == "compact" and bool(layers)
        if later and side <= FINE_SIDE // 2:
            break
        stride = 4 if side > 5 * FINE_SIDE else 2 if side > FINE_SIDE or later else 1
        layers += [nn.Conv2d(planes, width, 2 * stride + (stride == 1), stride, padding=1), nn.ReLU()]
        planes, side = width, side // stride
    return nn.Sequential(*layers)
