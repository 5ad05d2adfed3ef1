"""Batched inference for a group of games."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.device import captured, compute_dtype, fence, host_buffer
from apexq_core.networks.build import make_network
from apexq_core.networks.network import Network
from apexq_core.networks.recurrent import RecurrentNetwork, remembered
from apexq_core.task import Spec


def acting_network(config: Config, spec: Spec) -> Network:
    device = config.actors.device
    network = make_network(config, spec, compute_dtype(device, config.learner.precision))
    # The first pass compiles for a second or more, which in a role that has started would look like a hang.
    network.freeze().eval().to(device)(
        torch.zeros(1, spec.stack, *spec.frame_shape, dtype=torch.uint8, device=device)
    )
    return network


class Policy:
    """Keeps each game's stack on the networks' device, so that only the newest frame is sent there.

    A recurrent network's memories stay there too, and need the `result` of each step.
    """

    def __init__(
        self,
        spec: Spec,
        games: int,
        network: Network,
        read: Callable[[Tensor], tuple[Tensor, ...]] | None = None,
        capture: bool = True,
    ) -> None:
        """`read` takes the network's inputs, and gives tensors [G, ...]: by default, the preferences."""
        self._network, self._device = network, network.device.type
        self._read = read or (lambda x: (network.preferences(x, network.prepared()),))
        self._stacks = torch.zeros(
            games, spec.stack, *spec.frame_shape, dtype=torch.uint8, device=self._device
        )
        self._frame = host_buffer((games, *spec.frame_shape), torch.uint8, self._device).zero_()
        self._ongoing = host_buffer((games, 1, 1, 1), torch.uint8, self._device).zero_()
        self._state = torch.zeros(games, max(0, network.memory_size - 2), device=self._device)
        self._result = host_buffer((games, 2), torch.float32, self._device).zero_()
        self._memory = host_buffer((games, network.memory_size), torch.float32, self._device)
        self._out = [host_buffer(each.shape, each.dtype, self._device) for each in self._outputs()]
        self.restart()
        self._graph = captured(self._forward) if capture and self._device == "cuda" else None

    def __call__(self, frame: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        """Add a frame to each stack, clearing those marked `first`; give what is read from them."""
        self._frame.numpy()[self._rows] = frame
        self._ongoing.numpy()[self._rows, 0, 0, 0] = ~first
        (self._graph or self._forward)()
        fence(self._device)()
        return [each.numpy()[self._rows] for each in self._out]

    def result(self, action: np.ndarray, reward: np.ndarray) -> None:
        self._result.numpy()[self._rows] = np.stack([action + 1, reward], axis=1)

    @property
    def memory(self) -> np.ndarray:
        """That from which the latest call began."""
        return self._memory.numpy()[self._rows]

    def restart(self) -> None:
        """Take back the rows that `keep` left idle on a GPU."""
        self._rows = np.arange(len(self._stacks))

    def keep(self, games: np.ndarray) -> None:
        """Drop all but these games. A captured graph keeps its shape, and computes idle rows."""
        if self._device == "cuda":
            self._rows = self._rows[games]
        else:
            self._rows = np.arange(len(games))
            for name in ("_stacks", "_frame", "_ongoing", "_state", "_result", "_memory"):
                setattr(self, name, getattr(self, name)[games])
            self._out = [each[games] for each in self._out]

    @torch.no_grad()
    def _outputs(self) -> tuple[Tensor, ...]:
        network = self._network
        x = network.inputs(self._stacks.flatten(0, 1))
        if isinstance(network, RecurrentNetwork):
            outcome = [
                each.to(self._device, non_blocking=True).flatten(1).float()
                for each in (self._result, self._ongoing)
            ]
            self._memory.copy_(
                memory := remembered(self._state, torch.cat(outcome, dim=1)), non_blocking=True
            )
            x, state = network.recall(x, network.prepared(), memory)
            self._state.copy_(state)
        return self._read(x)

    def _forward(self) -> None:
        history = self._stacks[:, 1:] * self._ongoing.to(self._device, non_blocking=True)
        self._stacks[:, :-1] = history
        self._stacks[:, -1] = self._frame.to(self._device, non_blocking=True)
        for host, output in zip(self._out, self._outputs(), strict=True):
            host.copy_(output, non_blocking=True)
