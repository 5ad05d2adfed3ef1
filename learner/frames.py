"""Chunks as frames that the learner's device can take without stalling the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from apexq_core.chunk import Codec
from apexq_core.device import host_buffer


def decoded(codec: Codec, blocks: Sequence[bytes], shape: tuple[int, ...], device: str) -> Tensor:
    """uint8 [blocks, *shape], on the host."""
    frames = host_buffer((len(blocks), *shape), torch.uint8, device)
    for block, out in zip(blocks, frames.numpy(), strict=True):
        codec.decode(block, out)
    return frames
