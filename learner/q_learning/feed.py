"""Turns the replay's replies into frames and indices for the learner, off the training thread.

The learner gathers stacks from one buffer of frames, whose frame 0 is the zero padding. When frames are
decoded on arrival, that buffer mirrors the replay, slot for slot. When they are decoded on sampling,
the mirror is kept here, compressed, and the buffer holds just the frames of one reply's batches.
"""

from dataclasses import dataclass, replace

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
    more: tuple[Tensor, ...] = ()  # [K, ...] for any further buffers of the update
    inserted: int = 0  # transitions, over the run
    priorities: Priorities | None = None  # if they are known before the updates


class Feed:
    """Work must be done in the order that it is prepared: later writes overwrite earlier frames."""

    def __init__(self, config: Config, spec: Spec) -> None:
        self._config, self._spec, self._layout = config, spec, Layout.of(config, spec.stack, spec.frame_bytes)
        self._slots, self._device = config.chunk_slots, config.learner.device
        self._blocks: dict[int, bytes] | None = {} if config.learner.decode == "sampling" else None
        self._codec = Codec()
        self._epoch: int | None = None
        self._oldest = self._cursor = 0

    @property
    def buffer_frames(self) -> int:
        mirrored = self._slots * self._layout.frames
        return 1 + (mirrored if self._blocks is None else self._most_frames())

    def priorities(self, epoch: int, batches: Batches, errors: np.ndarray) -> Priorities:
        """From those of each update."""
        return Priorities(epoch, batches.ids, errors.copy())

    def _most_frames(self) -> int:
        """Of one reply's batches."""
        return self._config.prefetch_batches * self._config.learner.batch_size * 2 * self._spec.stack

    def request(self, updates: int, priorities: list[Priorities]) -> Request:
        return Request(self._epoch, self._cursor, updates, priorities, self._spec.frame_bytes)

    def prepare(self, reply: Reply) -> Work:
        self._forget(reply.oldest if reply.epoch == self._epoch else self._cursor)
        # A new replay sends every chunk that it samples from, so an old one's frames are never read.
        self._epoch, self._oldest, self._cursor = reply.epoch, reply.oldest, reply.first + len(reply.blocks)
        writes = self._arrive(reply.first, reply.blocks.split())
        if (batches := reply.batches) is None:
            return Work(reply.epoch, writes)
        return self._work(Work(reply.epoch, writes, batches, inserted=reply.inserted), batches)

    def batched(self, work: Work, index: np.ndarray, *columns: np.ndarray) -> Work:
        """With these as its `index` and `columns`."""
        tensors = self._host(index, torch.int64), self._host(np.stack(columns, axis=1), torch.float32)
        return replace(work, index=tensors[0], columns=tensors[1])

    def _work(self, work: Work, batches: Batches) -> Work:
        (chunk, position), rows = np.divmod(batches.ids, self._layout.length), batches.rows
        places = self._layout.stacks(position, rows)
        if self._blocks is None:
            index = self._layout.in_buffer(chunk % self._slots, places)
        else:
            work = replace(work, writes=[(0, self._decode(chunk.ravel(), places))])
            index = np.where(places < 0, 0, 1 + np.arange(places.size).reshape(places.shape))
        columns = rows["action"], rows["reward"], rows["discount"], batches.weight
        return self.batched(work, index.swapaxes(1, 2), *columns)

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

    def _decode(self, chunks: np.ndarray, places: np.ndarray) -> Tensor:
        """The padding, and then those frames [chunks, ...] of each chunk. Its last is its latest."""
        assert self._blocks is not None
        places, shape = places.reshape(len(chunks), -1), self._spec.frame_shape
        frames = host_buffer((1 + places.size, *shape), torch.uint8, self._device)
        frames[0] = 0
        scratch = np.empty((self._layout.frames, *shape), np.uint8)
        for chunk, wanted, out in zip(
            chunks, places, frames[1:].unflatten(0, places.shape).numpy(), strict=True
        ):
            self._codec.decode(self._blocks[chunk], scratch[: wanted[-1] + 1])
            scratch.take(wanted, axis=0, out=out, mode="clip")
        return frames

    def _host(self, array: np.ndarray, dtype: torch.dtype) -> Tensor:
        tensor = host_buffer(array.shape, dtype, self._device)
        tensor.numpy()[...] = array
        return tensor


class WindowFeed(Feed):
    """Its work is not in batches yet: `index` is [W, L + 1, stack], the states of each window in order."""

    def _most_frames(self) -> int:
        config = self._config
        windows = -(-config.prefetch_batches * config.learner.batch_size // config.window)
        return windows * (config.window + self._spec.stack)

    def _work(self, work: Work, batches: Batches) -> Work:
        work, index, _ = self._gathered(work, batches, np.empty((len(batches.ids), 0), int))
        return replace(work, index=self._host(index, torch.int64))

    def _gathered(
        self, work: Work, batches: Batches, more: np.ndarray
    ) -> tuple[Work, np.ndarray, np.ndarray]:
        """With the buffer's indices of the states, and of `more` [W, N] frames of each window's chunk."""
        chunk, position = np.divmod(batches.ids, self._layout.length)
        own, following = np.moveaxis(self._layout.stacks(position, batches.rows), 2, 0)
        # A step leads to the state of the next row, unless the window or the chunk has no such row.
        places = np.concatenate([own[:, :1], following], axis=1)
        places[:, 1:-1] = np.where(batches.rows["span"][:, 1:, None] > 0, own[:, 1:], following[:, :-1])
        if self._blocks is None:
            slots = chunk[:, 0] % self._slots
            return (
                work,
                self._layout.in_buffer(slots, places),
                self._layout.in_buffer(slots, more[:, None])[:, 0],
            )
        first, count = position[:, :1], position.shape[1] + self._spec.stack
        wanted = np.hstack([(first + np.arange(count)).clip(max=self._layout.played - 1), more])
        starts = 1 + wanted.shape[1] * np.arange(len(first))[:, None]
        return (
            replace(work, writes=[(0, self._decode(chunk[:, 0], wanted))]),
            np.where(places < 0, 0, (starts - first)[..., None] + places),
            starts + np.arange(count, wanted.shape[1]),
        )
