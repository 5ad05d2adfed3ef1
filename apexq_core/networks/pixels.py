"""From stored frames to a network's input: stacked, cut into tiles, centred and cast."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from apexq_core.compiled import compiled
from apexq_core.networks.plans import TILE


def tiled(stacks: Tensor) -> Tensor:
    """uint8 [B, S, H, W] -> [B, H/4, W/4, S×16]."""
    batch, stack, height, width = stacks.shape
    rows = stacks.view(torch.int32).view(batch, stack, height // TILE, TILE, width // TILE)
    return rows.permute(0, 2, 4, 1, 3).contiguous().view(torch.uint8).flatten(3)


def gather_input(
    frames: Tensor,  # [N, H, W] uint8
    index: Tensor | None,  # [B, S] the frames of each stack; None takes them in order
    centre: Tensor,  # [H/4, W/4, S×16] uint8
    dtype: torch.dtype,
) -> Tensor:
    """`tiled(frames[index]) - centre`. These are whole numbers, which bfloat16 holds exactly."""
    stack = centre.shape[-1] // TILE**2
    if frames.is_cpu:
        places = np.arange(len(frames)).reshape(-1, stack) if index is None else index.numpy()
        return _gather_on_cpu(frames, places, centre, dtype)
    return _gather_with_torch(frames, index, centre, dtype)


def _gather_with_torch(frames: Tensor, index: Tensor | None, centre: Tensor, dtype: torch.dtype) -> Tensor:
    if index is not None:  # copied eight pixels at a time
        words = frames.flatten(1).view(torch.int64).index_select(0, index.flatten())
        frames = words.view(torch.uint8).view(-1, *frames.shape[1:])
    return tiled(frames.unflatten(0, (-1, centre.shape[-1] // TILE**2))).to(dtype).sub_(centre)


def _gather_on_cpu(frames: Tensor, index: np.ndarray, centre: Tensor, dtype: torch.dtype) -> Tensor:
    """In one pass over memory, where torch makes four."""
    if index.min() < 0 or index.max() >= len(frames):
        raise IndexError(f"a stack names a frame outside the {len(frames)} that there are")
    out = torch.empty(len(index), *centre.shape, dtype=dtype)
    bits = _bits(out.flatten(2))
    row = np.empty(centre[0].numel(), np.uint8)
    words = frames.numpy().view(np.uint32)
    _gather(words, index, centre.flatten(1).numpy(), row, row.view(np.uint32), bits, 32 - 8 * dtype.itemsize)
    return out


class Shifter:
    """Moves each of a network's inputs by some pixels, and repeats its edges (Kostrikov et al., 2020).

    An input is centred already, so what stands still stays at zero.
    """

    def __init__(self, stack: int, shape: tuple[int, int], pixels: int, device: torch.device) -> None:
        places = torch.arange(stack * shape[0] * shape[1]).view(1, *(side // TILE for side in shape), -1)
        picture = F.pixel_shuffle(places.permute(0, 3, 1, 2), TILE)[0]
        rows, columns = (
            [(torch.arange(side) + by).clamp(0, side - 1) for by in range(-pixels, pixels + 1)]
            for side in shape
        )
        moved = torch.stack([picture[:, y][:, :, x] for y in rows for x in columns])
        self._sources = F.pixel_unshuffle(moved, TILE).permute(0, 2, 3, 1).flatten(1).to(device)
        self.count = len(moved)
        self._narrow = self._sources.cpu().numpy().astype(np.min_scalar_type(places.numel()))

    def __call__(self, x: Tensor, shifts: Tensor) -> Tensor:
        """`shifts` [B] are numbers below `count`."""
        flat = (tiles := x.permute(0, 2, 3, 1)).flatten(1)
        if x.is_cpu:
            out = torch.empty_like(flat)
            _shift(_bits(flat), self._narrow, shifts.numpy(), _bits(out))
        else:
            out = flat.gather(1, self._sources[shifts])
        return out.view(tiles.shape).permute(0, 3, 1, 2)


def _bits(x: Tensor) -> np.ndarray:
    return x.view(torch.uint16 if x.dtype == torch.bfloat16 else torch.uint32).numpy()


@compiled
def _shift(flat: np.ndarray, sources: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    for sample in range(len(flat)):
        given, source, target = flat[sample], sources[shifts[sample]], out[sample]
        for i in range(len(source)):
            target[i] = given[source[i]]


@compiled
def _gather(
    words: np.ndarray,  # [N, H, W/4] uint32
    index: np.ndarray,
    centre: np.ndarray,  # [H/4, W×S×4] uint8
    row: np.ndarray,  # scratch for one row of tiles
    row_words: np.ndarray,  # the same memory, as uint32
    out: np.ndarray,  # [B, H/4, W×S×4]
    shift: int,  # the low bits of a float32 that `out` leaves off
) -> None:
    batch, stack = index.shape
    for sample in range(batch):
        for y in range(len(centre)):
            for place in range(stack):
                frame = words[index[sample, place]]
                for x in range(frame.shape[1]):
                    for line in range(TILE):  # an unsigned index spares the check for a negative one
                        at = np.uint64((x * stack + place) * TILE + line)
                        row_words[at] = frame[np.uint64(TILE * y + line), x]
            zero, target = centre[y], out[sample, y]
            for i in range(len(row)):
                centred = np.float32(np.float32(row[i]) - np.float32(zero[i]))
                target[i] = centred.view(np.uint32) >> (shift & 31)
