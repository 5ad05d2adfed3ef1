"""The first convolution in float32 on a CPU, from the pixels in which each input differs from the one before.

A convolution is linear, so each output is the one before plus the convolution of the change. Most of two
screens of one game is the same, and the work falls with that share.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from apexq_core.compiled import compiled

LEAST_BATCH = 16  # the first input of a batch is all changes
MOST_CHANGED = 0.15  # of the pixels; past this share, as in a game that scrolls, the plain one is quicker
MOST_THREADS = 2  # these loops use only one

# For each tile [B, H, W], how many planes have changed; and for all tiles in order, which, and by how much.
type Changes = tuple[np.ndarray, np.ndarray, np.ndarray]


def first_layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`conv2d` with a 2×2 kernel."""
    tiles = x.permute(0, 2, 3, 1)
    # What `observed` gives is not in this order, so exports and users' own gradients see only torch.
    suits = x.is_cpu and x.dtype == torch.float32 and tiles.is_contiguous() and not x.requires_grad
    if suits and len(x) >= LEAST_BATCH and torch.get_num_threads() <= MOST_THREADS:
        odd = 4 + len(x) / 32  # inputs that may be all changes, as at the start of a game
        room = int(x[0].numel() * (odd + 1 + MOST_CHANGED * len(x)))
        changes = np.zeros(tiles.shape[:3], np.uint16), np.empty(room, np.uint16), np.empty(room, np.float32)
        if _find(tiles.numpy(), odd, *changes):
            return _ByChanges.apply(x, weight, bias, changes)
    return F.conv2d(x, weight, bias)


class _ByChanges(torch.autograd.Function):
    """Its taps are [planes, 2 × 2 × outputs]: what a plane adds to the four places that see its tile."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, changes: Changes) -> Tensor:
        context.given = x, weight.shape, changes
        size = len(x), len(weight), x.shape[2] - 1, x.shape[3] - 1
        out = torch.empty(size, memory_format=torch.channels_last)
        taps = weight.detach().flip(2, 3).permute(1, 2, 3, 0).flatten(1).contiguous()
        _forward(*changes, taps.numpy(), bias.detach().numpy(), out.permute(0, 2, 3, 1).numpy())
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, None]:
        x, shape, changes = context.given
        if torch.is_grad_enabled():  # it will be differentiated again, as for TRPO's Fisher matrix
            return None, conv2d_weight(x, shape, gradient), gradient.sum(dim=(0, 2, 3)), None
        taps, by_place = x.new_zeros(shape[1], 2, 2, shape[0]), gradient.permute(0, 2, 3, 1).contiguous()
        sums = torch.from_numpy(_backward(*changes, by_place.numpy(), taps.flatten(1).numpy()))
        return None, taps.permute(3, 0, 1, 2).flip(2, 3), sums.view(-1, shape[0]).sum(dim=0), None


@compiled
def _find(tiles: np.ndarray, odd: float, counts: np.ndarray, planes: np.ndarray, amounts: np.ndarray) -> bool:
    """False as soon as there are too many. An unsigned index spares the check for a negative one."""
    before, found = np.zeros_like(tiles[0]), 0
    for n in range(len(tiles)):
        if found > before.size * (odd + MOST_CHANGED * n):
            return False
        for y in range(tiles.shape[1]):
            for x in range(tiles.shape[2]):
                count = 0
                for plane in range(tiles.shape[3]):
                    count += np.int32(tiles[n, y, x, plane] != before[y, x, plane])  # type: ignore[assignment]
                if count:
                    counts[n, y, x] = count
                    for plane in range(tiles.shape[3]):
                        amount = tiles[n, y, x, plane] - before[y, x, plane]
                        planes[np.uint64(found)], amounts[np.uint64(found)] = plane, amount
                        found += tiles[n, y, x, plane] != before[y, x, plane]
        before = tiles[n]
    return True


@compiled
def _forward(
    counts: np.ndarray,
    planes: np.ndarray,
    amounts: np.ndarray,
    taps: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    batch, down, across = counts.shape
    width, at = len(bias), 0
    sums = np.zeros((down + 1, (across + 1) * width), np.float32)  # the outputs, with a margin
    own = np.zeros(4 * width, np.float32)
    for n in range(batch):
        for y in range(down):
            for x in range(across):
                count = np.int64(counts[n, y, x])
                if not count:
                    continue
                for _ in range(count // 4):  # four changes share a pass over `own`
                    a, b, c, d = planes[at], planes[at + 1], planes[at + 2], planes[at + 3]
                    p, q, r, s = amounts[at], amounts[at + 1], amounts[at + 2], amounts[at + 3]
                    for i in range(len(own)):
                        own[i] = own[i] + p * taps[a, i] + q * taps[b, i] + r * taps[c, i] + s * taps[d, i]
                    at += 4
                for _ in range(count % 4):
                    a, p = planes[at], amounts[at]
                    for i in range(len(own)):
                        own[i] += p * taps[a, i]
                    at += 1
                for line in range(2):
                    for i in range(2 * width):
                        sums[y + line, np.uint64(x * width + i)] += own[np.uint64(2 * width * line + i)]
                own[:] = 0
        for y in range(down - 1):
            for x in range(across - 1):
                for i in range(width):
                    out[n, y, x, i] = bias[i] + sums[y + 1, np.uint64((x + 1) * width + i)]


@compiled
def _backward(
    counts: np.ndarray, planes: np.ndarray, amounts: np.ndarray, gradient: np.ndarray, taps: np.ndarray
) -> np.ndarray:
    """A change is in every later output, so it meets the sum of their gradients. Gives the whole sum."""
    batch, down, across = counts.shape
    width, at = gradient.shape[3], np.int64(counts.sum())
    sums = np.zeros((down + 1, (across + 1) * width), np.float32)
    own = np.zeros(4 * width, np.float32)
    for n in range(batch - 1, -1, -1):
        for y in range(down - 1):
            for x in range(across - 1):
                for i in range(width):
                    sums[y + 1, np.uint64((x + 1) * width + i)] += gradient[n, y, x, i]
        for y in range(down - 1, -1, -1):
            for x in range(across - 1, -1, -1):
                if not counts[n, y, x]:
                    continue
                for line in range(2):
                    for i in range(2 * width):
                        own[np.uint64(2 * width * line + i)] = sums[y + line, np.uint64(x * width + i)]
                for _ in range(counts[n, y, x]):
                    at -= 1
                    plane, amount = planes[at], amounts[at]
                    for i in range(len(own)):
                        taps[plane, i] += amount * own[i]
    return sums
