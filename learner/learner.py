"""The learner role: trains on prepared work, and owns the weights."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.device import captured, compute_dtype, fence, host_buffer
from apexq_core.encoders import make_network
from apexq_core.errors import RunError
from apexq_core.messages import Arrays, Batches, LearnerStats, Priorities, Version, Weights
from apexq_core.network import Network, to_array
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec
from learner.dqn import DQN
from learner.feed import Work, buffer_frames

CENTRE_FRAMES = 2048  # sampled frames that the input's centre is taken from, at most
AVERAGE_PERIOD = 10  # updates between contributions to the averaged weights
_ADVICE = "a lower learner.lr may help"


@dataclass(frozen=True)
class _InFlight:
    epoch: int
    batches: Batches
    out: Tensor  # [K, B + 3] on the host, valid after `wait`
    wait: Callable[[], None]


class Learner:
    """Weights that are not finite never leave it: asking for them raises RunError."""

    def __init__(self, config: Config, spec: Spec, incarnation: int = 0) -> None:
        self._config, self._incarnation = config, incarnation
        device = self._device = config.learner.device
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(generator(config.seed, Stream.LEARNER).integers(2**63)))
            online = make_network(config.network, spec, compute_dtype(device, config.learner.precision))
        self._frames = torch.empty(
            buffer_frames(config, spec), *spec.frame_shape, dtype=torch.uint8, device=device
        )
        self._frames[0] = 0
        self._rule = DQN(config, online.to(device), self._frames, spec.stack)
        self._networks = {"online": self._rule.online, "target": self._rule.target}
        if config.learner.average_updates:
            self._networks["average"] = copy.deepcopy(online).requires_grad_(False)
        self.updates = 0
        self._needs_centre = config.network.centre_input
        self._stats = LearnerStats()
        self._in_flight: list[_InFlight] = []
        self._priorities: list[Priorities] = []
        self._update = (
            self._capture() if device == "cuda" and config.learner.cuda_graph else self._rule.update
        )

    def train(self, work: Work) -> None:
        """Apply the writes, then make an update for each batch. A GPU is left with this work queued."""
        for start, frames in work.writes:
            self._frames[start : start + len(frames)].copy_(frames, non_blocking=True)
        if work.batches is None or work.index is None or work.columns is None:
            return
        rule = self._rule
        index = work.index.to(self._device, non_blocking=True)
        columns = work.columns.to(self._device, non_blocking=True)
        if self._needs_centre:
            self._needs_centre = False
            newest = self._frames[index[..., -1].flatten()[:CENTRE_FRAMES]]
            for network in self._networks.values():
                network.centre_on(newest)
        out = rule.out.new_empty(len(index), len(rule.out))
        for batch_index, batch_columns, batch_out in zip(index, columns, out, strict=True):
            rule.index.copy_(batch_index)
            rule.columns.copy_(batch_columns)
            self._update()
            batch_out.copy_(rule.out)
            self.updates += 1
            self._follow_online()
        host = host_buffer(out.shape, out.dtype, self._device).copy_(out, non_blocking=True)
        self._in_flight.append(_InFlight(work.epoch, work.batches, host, fence(self._device)))
        self._settle(leave=1 if self._device == "cuda" else 0)

    def take_priorities(self) -> list[Priorities]:
        priorities, self._priorities = self._priorities, []
        return priorities

    def stats(self) -> LearnerStats:
        return replace(self._stats, updates=self.updates)

    @property
    def version(self) -> Version:
        return Version(self._incarnation, self.updates)

    @property
    def target_version(self) -> Version:
        # The target also changes, by its centre, with the first update.
        synced = self.updates - self.updates % self._config.learner.target_period
        return Version(self._incarnation, synced or min(self.updates, 1))

    def online_weights(self) -> Weights:
        return self._export(self._rule.online, self.version)

    def target_weights(self) -> Weights:
        return self._export(self._rule.target, self.target_version)

    def policy_weights(self) -> Weights:
        """The weights to evaluate and ship: the running average if there is one."""
        network = self._networks.get("average", self._rule.online)
        return self._export(network, self.version)

    def state(self) -> Weights:
        """All that `load` needs to go on exactly: networks, optimizer and the count of updates."""
        self._settle()
        arrays = _finite({name: to_array(tensor) for name, tensor in self._tensors().items()}, self.updates)
        return Weights(self.version, arrays)

    def load(self, state: Weights) -> None:
        """Copy in place, so that the captured update sees the new values."""
        for name, tensor in self._tensors().items():
            # An average that was not kept before starts from the online weights.
            saved = name if name in state.arrays else name.replace("average.", "online.", 1)
            tensor.copy_(torch.tensor(state.arrays[saved]))
        self.updates = state.version.update
        self._needs_centre = self._config.network.centre_input and not state.arrays["online.centre"].any()

    def _capture(self) -> Callable[[], None]:
        """Capturing makes real updates, which are undone here."""
        before = [(tensor, tensor.clone()) for tensor in self._tensors().values()]
        update = captured(self._rule.update)
        for tensor, value in before:
            tensor.copy_(value)
        return update

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {
            f"{role}.{name}": tensor
            for role, network in self._networks.items()
            for name, tensor in network.state_dict().items()
        }
        names = [name for name, each in self._rule.online.named_parameters() if each.requires_grad]
        for kind, state in self._rule.optimizer.state.items():
            tensors |= {f"optimizer.{name}.{kind}": each for name, each in zip(names, state, strict=True)}
        return tensors

    @torch.no_grad()
    def _follow_online(self) -> None:
        config, online = self._config.learner, self._rule.online
        if self.updates % config.target_period == 0:
            torch._foreach_copy_(list(self._rule.target.parameters()), list(online.parameters()))
        if config.average_updates and self.updates % AVERAGE_PERIOD == 0:
            share = min(1.0, AVERAGE_PERIOD / min(self.updates, config.average_updates))
            torch._foreach_lerp_(
                list(self._networks["average"].parameters()), list(online.parameters()), share
            )

    def _settle(self, leave: int = 0) -> None:
        """Read back the results of all but the last `leave` pieces of work."""
        while len(self._in_flight) > leave:
            done = self._in_flight[0]
            done.wait()
            out = done.out.numpy()
            if not np.isfinite(out).all():
                raise RunError(f"the loss or its gradient is not finite by update {self.updates}; {_ADVICE}")
            self._in_flight.pop(0)
            self._priorities.append(Priorities(done.epoch, done.batches.ids, out[:, :-3].copy()))
            # Chunks that were saved a moment after the learner can be ahead of it.
            age = (np.uint32(self.updates % 2**32) - done.batches.rows["version"]).view(np.int32).clip(0)
            loss, mean_q, grad_norm = out[:, -3:].mean(axis=0).tolist()
            self._stats = LearnerStats(self.updates, loss, mean_q, grad_norm, float(age.mean()))

    def _export(self, network: Network, version: Version) -> Weights:
        self._settle()
        return Weights(version, _finite(network.arrays(), self.updates))


def _finite(arrays: Arrays, updates: int) -> Arrays:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise RunError(f"{name} is not finite by update {updates}; {_ADVICE}")
    return arrays
