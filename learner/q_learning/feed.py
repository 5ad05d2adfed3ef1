"""Turns the replay's replies into frames and indices for the learner, off the training thread.

The learner gathers stacks from one buffer of frames, whose frame 0 is the zero padding. When frames are
decoded on arrival, that buffer mirrors the replay, slot for slot. When they are decoded on sampling,
the mirror is kept here, compressed, and the buffer holds just the frames of one reply's batches.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from apexq_core.chunk import Codec, Layout
from apexq_core.config import Config
from apexq_core.device import host_buffer
from apexq_core.messages import Batches, Priorities, Reply, Request
from apexq_core.task import Spec
from learner.frames import decoded


@dataclass(frozen=True)
class Work:
    """Frames to write into the buffer, and then batches to train on."""

    epoch: int
    writes: list[tuple[int, Tensor]]  # the first index of the buffer, and the frames from there on
    batches: Batches | None = None
    index: Tensor | None = None  # [K, 2, B, stack] frames of the states, then of the next states
    columns: Tensor | None = None  # [K, 4, B] action, reward, discount, importance weight
    inserted: int = 0  # transitions, over the run


def buffer_frames(config: Config, spec: Spec) -> int:
    if config.learner.decode == "arrival":
        return 1 + config.chunk_slots * Layout.of(config, spec.stack).frames
    return 1 + config.prefetch_batches * config.learner.batch_size * 2 * spec.stack


class Feed:
    """Work must be done in the order that it is prepared: later writes overwrite earlier frames."""

    def __init__(self, config: Config, spec: Spec) -> None:
        self._spec, self._layout = spec, Layout.of(config, spec.stack)
        self._slots, self._device = config.chunk_slots, config.learner.device
        self._blocks: dict[int, bytes] | None = {} if config.learner.decode == "sampling" else None
        self._codec = Codec()
        self._epoch: int | None = None
        self._oldest = self._cursor = 0

    def request(self, updates: int, priorities: list[Priorities]) -> Request:
        return Request(self._epoch, self._cursor, updates, priorities, math.prod(self._spec.frame_shape))

    def prepare(self, reply: Reply) -> Work:
        self._forget(reply.oldest if reply.epoch == self._epoch else self._cursor)
        # A new replay sends every chunk that it samples from, so an old one's frames are never read.
        self._epoch, self._oldest, self._cursor = reply.epoch, reply.oldest, reply.first + len(reply.blocks)
        writes = self._arrive(reply.first, reply.blocks.split())
        if (batches := reply.batches) is None:
            return Work(reply.epoch, writes)
        chunk, position = np.divmod(batches.ids, self._layout.length)
        slot, places = chunk % self._slots, self._layout.stacks(position, batches.rows)
        if self._blocks is None:
            index = self._layout.in_buffer(slot, places)
        else:
            writes = [(1, self._decode_stacks([self._blocks[each] for each in chunk.flat], places))]
            index = np.where(places < 0, 0, 1 + np.arange(places.size).reshape(places.shape))
        rows = batches.rows
        columns = np.stack([rows["action"], rows["reward"], rows["discount"], batches.weight], axis=1)
        tensors = self._host(index.swapaxes(1, 2), torch.int64), self._host(columns, torch.float32)
        return Work(reply.epoch, writes, batches, *tensors, reply.inserted)

    def _forget(self, end: int) -> None:
        """Free the compressed chunks before `end`, so that the mirror keeps the replay's byte budget."""
        if self._blocks is not None:
            for number in range(self._oldest, min(end, self._cursor)):
                del self._blocks[number]

    def _arrive(self, first: int, blocks: list[bytes]) -> list[tuple[int, Tensor]]:
        if self._blocks is not None:
            self._blocks.update(enumerate(blocks, first))
            return []
        frames = decoded(self._codec, blocks, (self._layout.frames, *self._spec.frame_shape), self._device)
        slot = first % self._slots
        before_wrap, after_wrap = frames[: self._slots - slot], frames[self._slots - slot :]
        return [(1 + slot * self._layout.frames, before_wrap.flatten(0, 1)), (1, after_wrap.flatten(0, 1))]

    def _decode_stacks(self, blocks: list[bytes], places: np.ndarray) -> Tensor:
        places = places.reshape(len(blocks), -1)
        frames = host_buffer((*places.shape, *self._spec.frame_shape), torch.uint8, self._device)
        scratch = np.empty((self._layout.frames, *self._spec.frame_shape), np.uint8)
        for block, wanted, out in zip(blocks, places, frames.numpy(), strict=True):
            self._codec.decode(block, scratch[: wanted[-1] + 1])
            scratch.take(wanted, axis=0, out=out, mode="clip")
        return frames.flatten(0, 1)

    def _host(self, array: np.ndarray, dtype: torch.dtype) -> Tensor:
        tensor = host_buffer(array.shape, dtype, self._device)
        tensor.numpy()[...] = array
        return tensor
