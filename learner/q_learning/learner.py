"""The learner of the DQN family: an update for each batch, priorities back, and the target network."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.device import fence, host_buffer
from apexq_core.messages import Batches, LearnerStats, Priorities, Version, Weights
from apexq_core.networks.network import HeadedNetwork
from apexq_core.networks.noise import draw_noise
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec
from learner.feed import Work
from learner.learner import Learner
from learner.q_learning.update import DQN


@dataclass(frozen=True)
class _InFlight:
    epoch: int
    batches: Batches
    out: Tensor  # [K, B + 3] on the host, valid after `wait`
    wait: Callable[[], None]


class QLearner(Learner):
    def __init__(self, config: Config, spec: Spec, incarnation: int = 0) -> None:
        super().__init__(config, spec, incarnation)
        online = self._networks["online"]
        assert isinstance(online, HeadedNetwork)
        self._rule = DQN(config, online, self._frames, spec.stack)
        self._networks["target"] = self._rule.target
        self._generator = torch.Generator(self._device)
        self._noise_seed = int(generator(config.seed, Stream.LEARNER, 1).integers(2**62))
        self._in_flight: list[_InFlight] = []
        self._priorities: list[Priorities] = []
        self._adopt(self._rule.update, self._rule.descent)

    def take_priorities(self) -> list[Priorities]:
        priorities, self._priorities = self._priorities, []
        return priorities

    @property
    def target_version(self) -> Version:
        config = self._config.learner
        synced = self.updates - (self.updates % config.target_period if config.target_tau is None else 0)
        # The target also changes, by its centre, with the first update.
        return Version(self._incarnation, synced or min(self.updates, 1))

    def target_weights(self) -> Weights:
        return self._export(self._rule.target, self.target_version)

    def _learn(self, work: Work, batches: Batches, index: Tensor) -> None:
        assert work.columns is not None
        config, rule = self._config.learner, self._rule
        columns = work.columns.to(self._device, non_blocking=True)
        out = rule.out.new_empty(len(index), len(rule.out))
        for batch_index, batch_columns, batch_out in zip(index, columns, out, strict=True):
            rule.index.copy_(batch_index)
            rule.columns.copy_(batch_columns)
            if rule.online.noise_size:  # seeded by the update, so that a checkpoint needs no random state
                draw_noise(rule.noise, self._generator.manual_seed(self._noise_seed + self.updates))
            self._step()
            batch_out.copy_(rule.out)
            if config.target_tau is None and self.updates % config.target_period == 0:
                with torch.no_grad():
                    torch._foreach_copy_(list(rule.target.parameters()), list(rule.online.parameters()))
        host = host_buffer(out.shape, out.dtype, self._device).copy_(out, non_blocking=True)
        self._in_flight.append(_InFlight(work.epoch, batches, host, fence(self._device)))
        self._settle(leave=1 if self._device == "cuda" else 0)

    def _settle(self, leave: int = 0) -> None:
        while len(self._in_flight) > leave:
            done = self._in_flight[0]
            done.wait()
            out = done.out.numpy()
            self._check_results(out)
            self._in_flight.pop(0)
            self._priorities.append(Priorities(done.epoch, done.batches.ids, out[:, :-3].copy()))
            loss, mean_q, grad_norm = out[:, -3:].mean(axis=0).tolist()
            self._stats = LearnerStats(self.updates, loss, mean_q, grad_norm, self._age(done.batches.rows))
