"""The layers of each built-in torso, as numbers. The networks are built from these, and sizing, which must
not wait for torch, reads them."""

from collections.abc import Sequence
from typing import NamedTuple

TILE = 4  # the Nature network's first stride, in pixels; a row of a tile moves as one int32
BLOCKS = 2  # residual ones, in each of IMPALA's three stages


class Conv(NamedTuple):
    inputs: int
    outputs: int
    kernel: int
    stride: int
    side: int  # of its output


def nature(planes: int, side: int, channels: Sequence[int]) -> list[Conv]:
    """Over tiles."""
    layers, planes, side = [], planes * TILE**2, side // TILE
    for width, kernel, stride in zip(channels, (2, 4, 3), (1, 2, 1), strict=True):
        layers.append(Conv(planes, width, kernel, stride, side := (side - kernel) // stride + 1))
        planes = width
    return layers


def impala(planes: int, side: int, channels: Sequence[int]) -> list[Conv]:
    layers = []
    for width in channels:
        layers += [
            Conv(planes, width, 3, 1, side),
            *[Conv(width, width, 3, 1, side := -(-side // 2))] * 2 * BLOCKS,
        ]
        planes = width
    return layers


def btr(planes: int, side: int, channels: Sequence[int]) -> list[Conv]:
    """The last side is that after one more pool."""
    *layers, last = impala(planes, side, channels)
    return [*layers, last._replace(side=-(-last.side // 2))]


def compact(planes: int, side: int, channels: Sequence[int]) -> list[Conv]:
    """Over tiles. The second and the third width are those inside the two blocks."""
    width, side = channels[0], side // TILE - 1
    layers = [Conv(planes * TILE**2, width, 2, 1, side)]
    for inner, size in zip(channels[1:], (side, side // 2), strict=True):
        layers += [Conv(width, inner, 3, 1, size), Conv(inner, width, 3, 1, size)]
    return layers


PLANS = {"nature": nature, "impala": impala, "btr": btr, "compact": compact}
