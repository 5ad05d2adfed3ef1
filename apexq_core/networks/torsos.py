"""Convolutions as functions of their weights, so that a network can cast those once for several passes."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from apexq_core.networks.pixels import TILE

KERNELS, STRIDES = (2, 4, 3), (1, 2, 1)  # over tiles
BLOCKS = 2  # residual ones, in each of IMPALA's three stages


class Nature(nn.ModuleList):
    """Mnih et al. (2015), on frames that are cut into 4×4 tiles.

    The first layer, 8×8 at stride 4, is computed as the equal 2×2 convolution over tiles: 64 input
    channels fill a GPU's matrix units, and 4 do not.
    """

    def __init__(self, planes: int, channels: Sequence[int]) -> None:
        super().__init__(map(nn.Conv2d, (planes * TILE**2, *channels), channels, KERNELS, STRIDES))

    @staticmethod
    def side(pixels: int) -> int:
        return (pixels // TILE - 5) // 2 - 1

    @staticmethod
    def on_tiles(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        for index, stride in enumerate(STRIDES):
            x = F.conv2d(x, weights[2 * index], weights[2 * index + 1], stride).relu_()
        return x


class Impala(nn.ModuleList):
    """The deep network of Espeholt et al. (2018): each stage is a convolution, a pool and two blocks."""

    def __init__(self, planes: int, channels: Sequence[int]) -> None:
        super().__init__(
            nn.Conv2d(width if layer else before, width, 3)
            for before, width in zip((planes, *channels), channels, strict=False)
            for layer in range(1 + 2 * BLOCKS)
        )

    @staticmethod
    def side(pixels: int) -> int:
        return -(-pixels // 8)

    def on_tiles(self, x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        return self(F.pixel_shuffle(x, TILE), weights)

    def forward(self, x: Tensor, weights: Sequence[Tensor] = ()) -> Tensor:
        remaining = iter(weights or self.parameters())

        def convolve(x: Tensor) -> Tensor:
            return F.conv2d(x, next(remaining), next(remaining), padding=1)

        for _ in range(len(self) // (1 + 2 * BLOCKS)):
            x = F.max_pool2d(convolve(x), 3, stride=2, padding=1)
            for _ in range(BLOCKS):
                x = x + convolve(convolve(x.relu()).relu_())
        return x.relu()


TORSOS: dict[str, type[Nature] | type[Impala]] = {"nature": Nature, "impala": Impala}
