"""Batched inference for a group of games."""

import numpy as np
import torch

from apexq_core.config import Config
from apexq_core.device import captured, compute_dtype, fence, host_buffer
from apexq_core.encoders import make_network
from apexq_core.network import Network
from apexq_core.task import Spec
from apexq_core.td import bootstrap_value


def acting_network(config: Config, spec: Spec) -> Network:
    device = config.actors.device
    network = make_network(config.network, spec, compute_dtype(device, config.learner.precision))
    # The first pass compiles for a second or more, which in a role that has started would look like a hang.
    network.freeze().to(device)(
        torch.zeros(1, spec.stack, *spec.frame_shape, dtype=torch.uint8, device=device)
    )
    return network


class Policy:
    """Keeps each game's stack on the networks' device, so that only the newest frame is sent there."""

    def __init__(
        self, spec: Spec, games: int, online: Network, target: Network | None = None, double: bool = True
    ) -> None:
        self._online, self._target, self._double = online, target, double
        self._device = online.centre.device.type
        self._stacks = torch.zeros(
            games, spec.stack, *spec.frame_shape, dtype=torch.uint8, device=self._device
        )
        self._frame = host_buffer((games, *spec.frame_shape), torch.uint8, self._device).zero_()
        self._ongoing = host_buffer((games, 1, 1, 1), torch.uint8, self._device).zero_()
        self._out = host_buffer((games, spec.actions + 1), torch.float32, self._device)
        self._rows = np.arange(games)
        self._run = captured(self._forward) if self._device == "cuda" else self._forward

    def __call__(self, frame: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add a frame to each stack, clearing those marked `first`; give Q [G, A] and values [G]."""
        self._frame.numpy()[self._rows] = frame
        self._ongoing.numpy()[self._rows, 0, 0, 0] = ~first
        self._run()
        fence(self._device)()
        out = self._out.numpy()[self._rows]
        return out[:, :-1], out[:, -1]

    def keep(self, games: np.ndarray) -> None:
        """Drop all but these games. A captured graph keeps its shape, and computes idle rows."""
        if self._device == "cuda":
            self._rows = self._rows[games]
        else:
            self._rows = np.arange(len(games))
            self._stacks, self._frame, self._ongoing, self._out = (
                tensor[games] for tensor in (self._stacks, self._frame, self._ongoing, self._out)
            )

    @torch.no_grad()
    def _forward(self) -> None:
        history = self._stacks[:, 1:] * self._ongoing.to(self._device, non_blocking=True)
        self._stacks[:, :-1] = history
        self._stacks[:, -1] = self._frame.to(self._device, non_blocking=True)
        q = self._online(self._stacks)
        q_target = q if self._target is None else self._target(self._stacks)
        value = bootstrap_value(q if self._double else q_target, q_target)
        self._out.copy_(torch.cat([q, value[:, None]], dim=1), non_blocking=True)
