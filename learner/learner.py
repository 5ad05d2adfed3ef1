"""The learner role: trains on prepared work, and owns the weights. What every method shares is here."""

import copy
import math
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.device import captured, compute_dtype
from apexq_core.errors import RunError
from apexq_core.maths.returns import anneal
from apexq_core.messages import (
    Arrays,
    Broadcast,
    Figures,
    LearnerStats,
    Version,
    Weights,
)
from apexq_core.networks.build import make_network
from apexq_core.networks.network import Network, to_array
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec
from learner.descent import Descent

CENTRE_FRAMES = 2048  # sampled frames that the input's centre is taken from, at most
AVERAGE_PERIOD = 10  # updates between contributions to the averaged weights


class Learner:
    """Weights that are not finite never leave it: asking for them raises RunError.

    A subclass ends its constructor with `_adopt`.
    """

    def __init__(self, config: Config, spec: Spec, incarnation: int, frames: int) -> None:
        """It holds that many frames, of which the first is the zero padding."""
        self._config, self._incarnation = config, incarnation
        device = self._device = config.learner.device
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(generator(config.seed, Stream.LEARNER).integers(2**63)))
            online = make_network(config, spec, compute_dtype(device, config.learner.precision)).to(device)
        self._frames = torch.empty(frames, *spec.frame_shape, dtype=torch.uint8, device=device)
        self._frames[0] = 0
        self._networks = {"online": online}
        if config.learner.average_updates:
            self._networks["average"] = copy.deepcopy(online).requires_grad_(False)
        follows = config.learner.follow_average and not config.method.on_policy
        self._followed = (
            self._networks.get("average", online) if follows else online
        )  # by actors and the target
        self._more_state: dict[str, Tensor] = {}
        self.updates = 0
        self.beats = 0  # moves with every pass, also where an update takes many
        self._needs_centre = config.network.centre_input
        self._figures: Figures = {}
        self._lr = config.learner.lr
        self.before_update: Callable[[], None] = lambda: None

    def request(self) -> Any:
        """What to ask the server for next."""

    def prepare(self, reply: Any) -> Any:
        """The work in the server's reply. Another thread may call this while the learner trains."""
        raise NotImplementedError

    def train(self, work: Any) -> None:
        """A GPU may be left with this work queued."""
        raise NotImplementedError

    def stats(self) -> LearnerStats:
        return LearnerStats(self.updates, self._figures | {"learning_rate": self._lr})

    @property
    def version(self) -> Version:
        return Version(self._incarnation, self.updates)

    def online_weights(self) -> Weights:
        """The weights that actors play."""
        return self._export(self._followed, self.version)

    def broadcast(self, target: Version | None) -> Broadcast:
        """What actors need, if they hold that version of the target network."""
        return Broadcast(self.online_weights())

    def policy_weights(self) -> Weights:
        """The weights to evaluate and ship: the running average if there is one."""
        return self._export(self._networks.get("average", self._networks["online"]), self.version)

    def state(self) -> Weights:
        """All that `load` needs to go on exactly: networks, optimizer and the count of updates."""
        self._settle()
        return Weights(
            self.version, self._finite({name: to_array(each) for name, each in self._tensors().items()})
        )

    def load(self, state: Weights) -> None:
        """Copy in place, so that the captured update sees the new values.

        A warm start has only online weights, and perhaps not all of those.
        """
        arrays, tensors = state.arrays, self._tensors()
        warm = all(name.startswith("online.") for name in arrays)
        for name, tensor in tensors.items():
            role, _, own = name.partition(".")
            # A network that was not kept starts from the online weights.
            saved = f"online.{own}" if name not in arrays and role in self._networks else name
            if saved in arrays or not warm:
                tensor.copy_(torch.tensor(arrays[saved]))
        self.updates = state.version.update
        trained = any(each.any() for each in self._descent.optimizer.state["square"])
        centred = any(warm or array.any() for name, array in arrays.items() if name.endswith(".centre"))
        self._needs_centre = self._config.network.centre_input and not (trained or centred)

    def _begin(self, index: Tensor, inserted: int) -> None:
        """Call before training on the stacks `index` [..., stack], when the run has that many transitions."""
        config = self._config
        if self._needs_centre:
            self._needs_centre = False
            newest = self._frames[index[..., -1].flatten()[:CENTRE_FRAMES]]
            for network in self._networks.values():
                network.centre_on(newest)
        self._lr = config.learner.lr / math.sqrt(
            1 + self.updates / (config.learner.lr_settle_updates or math.inf)
        )
        if config.learner.lr_decay and config.stop.frames:
            self._lr = anneal(self._lr, 0, inserted * config.env.frame_skip / config.stop.frames)
        self._descent.optimizer.lr.fill_(self._lr)

    def _settle(self, leave: int = 0) -> None:
        """Read back the results of all but the last `leave` pieces of work."""

    def _adopt(self, update: Callable[[], None], descent: Descent) -> None:
        self._update, self._descent = update, descent
        if self._device == "cuda" and self._config.learner.cuda_graph:
            before = [(tensor, tensor.clone()) for tensor in self._tensors().values()]
            self._update = captured(update)
            for tensor, value in before:  # capturing makes real updates
                tensor.copy_(value)

    def _step(self) -> None:
        """One update, on what the rule's buffers hold."""
        self.before_update()
        self._update()
        self.updates, self.beats = self.updates + 1, self.beats + 1
        self._descent.optimizer.between_steps(self.updates)
        if (window := self._config.learner.average_updates) and self.updates % AVERAGE_PERIOD == 0:
            average, online = self._networks["average"], self._networks["online"]
            share = min(1.0, AVERAGE_PERIOD / min(self.updates, window))
            with torch.no_grad():
                torch._foreach_lerp_(list(average.parameters()), list(online.parameters()), share)
                for own, state in zip(average.buffers(), online.buffers(), strict=True):
                    own.copy_(state)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = self._more_state | {
            f"{role}.{name}": tensor
            for role, network in self._networks.items()
            for name, tensor in network.state_dict().items()
        }
        names: dict[Tensor, str] = {each: name for name, each in self._networks["online"].named_parameters()}
        for kind, state in self._descent.optimizer.state.items():
            pairs = zip(self._descent.parameters, state, strict=True)
            tensors |= {
                f"optimizer.{names[parameter]}.{kind}": each for parameter, each in pairs if each.numel()
            }
        return tensors

    def _age(self, rows: np.ndarray) -> float:
        """Mean updates since the weights that played them. Chunks saved after the learner can be ahead."""
        return float((np.uint32(self.updates % 2**32) - rows["version"]).view(np.int32).clip(0).mean())

    def _export(self, network: Network, version: Version) -> Weights:
        self._settle()
        return Weights(version, self._finite(network.arrays()))

    def _finite(self, arrays: Arrays) -> Arrays:
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise RunError(f"{name} is not finite by update {self.updates}; a lower learner.lr may help")
        return arrays

    def _check_results(self, results: np.ndarray) -> None:
        self._finite({"the loss or its gradient": results})


def make_learner(config: Config, spec: Spec, incarnation: int = 0) -> Learner:
    return resolve_name(config.method.learner)(config, spec, incarnation)
