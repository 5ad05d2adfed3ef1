"""Q-learning on sequences, from stored memories and after a burn-in (R2D2; Kapturowski et al., 2019)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.maths.returns import n_steps_within
from apexq_core.messages import Batches, Priorities
from apexq_core.networks.recurrent import RecurrentNetwork, remembered
from apexq_core.objectives import RECALLING, Batch, Loss, Recalled
from apexq_core.sequences import Sequences
from apexq_core.task import Spec
from learner.q_learning.feed import WindowFeed, Work
from learner.q_learning.learner import QLearner
from learner.q_learning.update import DQN


class SequenceFeed(WindowFeed):
    """For K batches of S sequences, with T steps of burn-in and L to train on:

    `index` is [K, T + L + 1, S, stack]. `columns` is [K, 5, L, S]: the action, the n-step reward and
    discount, the weight, and the step to bootstrap from. `more` is the outcomes [K, T + L, S, 3], whether
    there is a burn-in [K, S, 1], and the frames of the stored memory [K, S, N].
    """

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self._each = Sequences.of(config)
        self._memory_frames = self._each.memory_frames(spec.frame_bytes)

    def priorities(self, epoch: int, batches: Batches, errors: np.ndarray) -> Priorities:
        each = self._each
        acted = batches.rows["span"][:, each.burn_in :] > 0
        errors = errors.reshape(-1, each.length, each.per_batch).transpose(2, 0, 1).reshape(acted.shape)
        own, ids = acted[:, : each.stride], batches.ids[:, each.burn_in :][:, : each.stride]
        return Priorities(epoch, ids[own], each.priorities(errors, acted).repeat(own.sum(axis=1)))

    def _most_frames(self) -> int:
        each = self._each
        frames = each.burn_in + each.length + self._spec.stack + self._memory_frames
        return self._config.prefetch_batches * each.per_batch * frames

    def _work(self, work: Work, batches: Batches) -> Work:
        each, learner, rows = self._each, self._config.learner, batches.rows
        start = batches.ids[:, each.burn_in, None] % self._layout.length
        memory = self._layout.played + self._memory_frames * (start // each.stride)
        work, index, memory = self._gathered(work, batches, memory + np.arange(self._memory_frames))
        outcomes = np.stack([rows["action"] + 1.0, rows["reward"], rows["span"] > 0], axis=2)
        own = rows[:, each.burn_in :].T
        acted = own["span"] > 0
        returns = n_steps_within(own["reward"], own["discount"], acted, learner.gamma, learner.n_step)
        later = np.arange(each.length)[:, None] + returns.span
        columns = np.stack([own["action"], returns.reward, returns.discount, acted * batches.weight.T, later])

        def dealt(values: np.ndarray, place: int, dtype: torch.dtype = torch.float32) -> Tensor:
            """[S × K, ...], in the order of the replay, -> [K, ...] with S at that place."""
            by_batch = values.reshape(each.per_batch, -1, *values.shape[1:])
            return self._host(np.moveaxis(by_batch, 0, place), dtype)

        return replace(
            work,
            index=dealt(index, 2, torch.int64),
            columns=dealt(np.moveaxis(columns, 2, 0), 3),
            more=(dealt(outcomes, 2), dealt(each.burned(start), 1), dealt(memory, 1, torch.int64)),
        )


class SequenceUpdate(DQN):
    """Each network passes over a sequence once, and the objective gets those estimates."""

    online: RecurrentNetwork
    target: RecurrentNetwork

    def __init__(self, config: Config, online: RecurrentNetwork, frames: Tensor, spec: Spec) -> None:
        super().__init__(config, online, frames, spec)
        each = self._each = Sequences.of(config)
        steps, count = each.burn_in + each.length, each.per_batch
        self.index = self.index.new_zeros(steps + 1, count, spec.stack)
        self.columns = self.columns.new_zeros(5, each.length, count)
        self.more = (
            self.columns.new_zeros(steps, count, 3),
            self.columns.new_zeros(count, 1),
            self.index.new_zeros(count, each.memory_frames(spec.frame_bytes)),
        )

    def estimates(self, network: RecurrentNetwork, x: Tensor, noise: Tensor | None = None) -> Tensor:
        """[(L + 1) × S, A, ...], of the states after the burn-in."""
        each, (outcomes, burned, places), prepared = self._each, self.more, network.prepared()
        memory = self._frames[places].flatten(1)[:, : each.memory_bytes].contiguous().view(torch.float32)
        early, x = x.tensor_split([(steps := each.burn_in) * each.per_batch])
        if steps:
            with torch.no_grad():
                _, state = network.recall(early, prepared, memory, outcomes[: steps - 1])
                memory = remembered(state, outcomes[steps - 1]).where(burned > 0, memory)
        return network.estimates(network.recall(x, prepared, memory, outcomes[steps:])[0], prepared, noise)

    def _loss(self, noise: Tensor | None, target_noise: Tensor | None, chooser_noise: Tensor | None) -> Loss:
        x, count = self.inputs(), self._each.per_batch
        online = self.estimates(self.online, x, noise)
        with torch.no_grad():
            target = self.estimates(self.target, x, target_noise)
        action, reward, discount, weight, later = self.columns
        rows = (later.long() * count + torch.arange(count, device=x.device)).flatten()
        batch = Batch(
            Recalled(online[:-count], target[:-count]),
            action.flatten().long(),
            reward.flatten(),
            discount.flatten(),
            Recalled(online.detach()[rows], target[rows]),
            weight.flatten(),
            self._fractions(noise),
        )
        return self._objective(batch, *RECALLING)


class SequenceLearner(QLearner):
    feed_type = SequenceFeed
    rule_type = SequenceUpdate
