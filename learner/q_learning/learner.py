"""The learner of the DQN family: an update for each batch, priorities back, and the target network."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.device import fence, host_buffer
from apexq_core.messages import Batches, Broadcast, Priorities, Reply, Request, Version, Weights
from apexq_core.networks.network import HeadedNetwork
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec
from learner.learner import Learner
from learner.q_learning.feed import Feed, Work
from learner.q_learning.update import DQN


@dataclass(frozen=True)
class _InFlight:
    epoch: int
    batches: Batches
    priorities: Priorities | None
    out: Tensor  # [K, B + figures] on the host, valid after `wait`
    wait: Callable[[], None]


class QLearner(Learner):
    feed_type: type[Feed] = Feed
    rule_type: Callable[..., DQN] = DQN

    def __init__(self, config: Config, spec: Spec, incarnation: int = 0) -> None:
        self.feed = self.feed_type(config, spec)
        super().__init__(config, spec, incarnation, self.feed.buffer_frames)
        online = self._networks["online"]
        assert isinstance(online, HeadedNetwork)
        self._rule = self.rule_type(config, online, self._frames, spec)
        self._networks["target"] = self._rule.target
        self._generator = torch.Generator(self._device)
        self._noise_seed = int(generator(config.seed, Stream.LEARNER, 1).integers(2**62))
        self._in_flight: list[_InFlight] = []
        self._priorities: list[Priorities] = []
        self._adopt(self._rule.update, self._rule.descent)

    def request(self) -> Request:
        return self.feed.request(self.updates, self.take_priorities())

    def prepare(self, reply: Reply) -> Work:
        return self.feed.prepare(reply)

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

    def broadcast(self, target: Version | None) -> Broadcast:
        wanted = self._config.actors_use_target and target != self.target_version
        return Broadcast(self.online_weights(), self.target_weights() if wanted else None)

    def train(self, work: Work) -> None:
        self._write(work)
        if work.batches is None or work.index is None or work.columns is None:
            return
        config, rule, results = self._config.learner, self._rule, []
        tensors = [
            each.to(self._device, non_blocking=True) for each in (work.index, work.columns, *work.more)
        ]
        self._begin(tensors[0], work.inserted)
        for batch in zip(*tensors, strict=True):
            for buffer, values in zip((rule.index, rule.columns, *rule.more), batch, strict=True):
                buffer.copy_(values)
            # Seeded by the update, so that a checkpoint needs no random state.
            rule.draw(self._generator.manual_seed(self._noise_seed + self.updates))
            self._step()
            results.append(torch.cat([rule.priorities, rule.figures]))
            if config.target_tau is None and self.updates % config.target_period == 0:
                with torch.no_grad():
                    torch._foreach_copy_(list(rule.target.parameters()), list(self._followed.parameters()))
        out = torch.stack(results)
        host = host_buffer(out.shape, out.dtype, self._device).copy_(out, non_blocking=True)
        self._in_flight.append(
            _InFlight(work.epoch, work.batches, work.priorities, host, fence(self._device))
        )
        self._settle(leave=1 if self._device == "cuda" else 0)

    def _write(self, work: Work) -> None:
        for start, frames in work.writes:
            self._frames[start : start + len(frames)].copy_(frames, non_blocking=True)

    def _settle(self, leave: int = 0) -> None:
        while len(self._in_flight) > leave:
            done = self._in_flight[0]
            done.wait()
            priorities, figures = np.split(done.out.numpy(), [-len(self._rule.names)], axis=1)
            self._check_results(figures[:, :2])
            self._in_flight.pop(0)
            self._priorities.append(
                done.priorities or self.feed.priorities(done.epoch, done.batches, priorities)
            )
            means = dict(zip(self._rule.names, figures.mean(axis=0).tolist(), strict=True))
            self._figures = {**means, "sample_age_updates": self._age(done.batches.rows)}
