"""Convolutions as functions of their weights, so that a network can cast those once for several passes."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from apexq_core.networks.changes import first_layer
from apexq_core.networks.plans import BLOCKS, TILE, Conv


class Torso(nn.ModuleList):
    def __init__(self, plan: Sequence[Conv]) -> None:
        super().__init__(nn.Conv2d(each.inputs, each.outputs, each.kernel, each.stride) for each in plan)
        self._strides = [each.stride for each in plan]

    def on_tiles(self, x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError


class Nature(Torso):
    """Mnih et al. (2015), on frames that are cut into 4×4 tiles.

    The first layer, 8×8 at stride 4, is computed as the equal 2×2 convolution over tiles: 64 input
    channels fill a GPU's matrix units, and 4 do not.
    """

    def on_tiles(self, x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        x = first_layer(x, *weights[:2]).relu_()
        for index, stride in enumerate(self._strides[1:], 1):
            x = F.conv2d(x, weights[2 * index], weights[2 * index + 1], stride).relu_()
        return x


class Impala(Torso):
    """The deep network of Espeholt et al. (2018): each stage is a convolution, a pool and two blocks."""

    def on_tiles(self, x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        return self(F.pixel_shuffle(x, TILE), weights)

    def forward(self, x: Tensor, weights: Sequence[Tensor] = ()) -> Tensor:
        remaining = iter(weights or self.parameters())

        def convolve(x: Tensor, residual: bool = True) -> Tensor:
            weight = self.residual(next(remaining)) if residual else next(remaining)
            return F.conv2d(x, weight, next(remaining), padding=1)

        for _ in range(len(self) // (1 + 2 * BLOCKS)):
            x = _pooled(convolve(x, residual=False))
            for _ in range(BLOCKS):
                x = x + convolve(convolve(x.relu()).relu_())
        return x.relu()

    def residual(self, weight: Tensor) -> Tensor:
        return weight


class Spectral(Impala):
    """That of Beyond the Rainbow (Clark et al., 2025): each residual convolution's weights are divided by
    their largest singular value, and a last pool takes Atari's 11×11 places to 6×6."""

    SQUARINGS = 7  # as good as 128 steps of the power method, with no vector to keep between passes

    def forward(self, x: Tensor, weights: Sequence[Tensor] = ()) -> Tensor:
        return _pooled(super().forward(x, weights))

    def residual(self, weight: Tensor) -> Tensor:
        rows = weight.float().flatten(1)
        power = rows.detach() @ rows.detach().T
        for _ in range(self.SQUARINGS):
            power = power / power.abs().max()
            power = power @ power
        direction = F.normalize(power.sum(dim=0, keepdim=True))
        return (weight / (direction @ rows).norm()).to(weight.dtype)


def _pooled(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, stride=2, padding=1)


class Compact(Torso):
    """The Nature network's first layer, and then two residual blocks with a pool between them."""

    def on_tiles(self, x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        def block(x: Tensor, own: Sequence[Tensor]) -> Tensor:
            inner = F.conv2d(x, own[0], own[1], padding=1).relu_()
            return F.conv2d(inner, own[2], own[3], padding=1).add_(x).relu_()

        x = block(first_layer(x, *weights[:2]).relu_(), weights[2:6])
        return block(F.max_pool2d(x, 2), weights[6:])


TORSOS: dict[str, type[Torso]] = {"nature": Nature, "impala": Impala, "btr": Spectral, "compact": Compact}
