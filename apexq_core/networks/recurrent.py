"""A Q-network with an LSTM, which also sees the last action and reward (Kapturowski et al., 2019)."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from apexq_core.config import NetworkConfig
from apexq_core.maths.td import squashed
from apexq_core.networks.network import HeadedNetwork
from apexq_core.objectives import Objective
from apexq_core.sequences import memory_size
from apexq_core.task import Spec


class RecurrentNetwork(HeadedNetwork):
    """`recall` takes inputs through the LSTM, and `estimates` takes what that gives.

    A memory [S, memory_size] is all that a step is told of the past: the LSTM's output and cell, 1 + the last
    action, and the last reward. An episode starts with zeros. An outcome [S, 3] is what came of a step: 1 +
    its action, its reward, and whether the episode goes on.
    """

    def __init__(
        self,
        config: NetworkConfig,
        spec: Spec,
        objective: Objective,
        make_body: Callable[[int], HeadedNetwork],
    ) -> None:
        """The body is a plain network with that many outputs, which are the state's part of the gates."""
        super().__init__()
        self.config, self.memory_size, size = config, memory_size(config), config.hidden
        self.body = make_body(4 * size)
        self.masks, self.dtype = self.body.masks, getattr(self.body, "dtype", torch.float32)
        self.cues = nn.Linear(spec.actions + 1, 4 * size, bias=False)
        self.loop = nn.Linear(size, 4 * size, bias=False)
        with torch.no_grad():
            self.body.advantage.bias[:size] += 1  # the cell begins by keeping most of what it holds
        self._add_head(size, spec.actions, objective)

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        return self.body.inputs(frames, index)

    def observed(self, observations: Tensor, legal: Tensor | None = None) -> Tensor:
        return self.body.observed(observations, legal)

    def prepared(self) -> list[Tensor]:
        return self.body.prepared()

    def centre_on(self, frames: Tensor) -> None:
        self.body.centre_on(frames)

    def freeze(self) -> Self:
        self.body.freeze()
        return super().freeze()

    def axes(self, parameter: Tensor) -> tuple[int, ...]:
        return super().axes(parameter) if parameter is self.advantage.weight else self.body.axes(parameter)

    def at_start(self, x: Tensor) -> Tensor:
        return self.recall(x, self.prepared(), torch.zeros(len(x), self.memory_size, device=x.device))[0]

    def recall(
        self, x: Tensor, prepared: list[Tensor], memory: Tensor, outcomes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """For the inputs [T × S, ...] of T steps, and the outcomes [T - 1, S, 3] between them.

        Also gives the LSTM's last state, for `remembered`.
        """
        size, last = self.config.hidden, memory[None, :, -2:]
        if outcomes is not None:
            last = torch.cat([last, outcomes[..., :2] * outcomes[..., 2:]])
        actions = torch.arange(1, self.cues.in_features, device=x.device)
        cues = self.cues(torch.cat([(last[..., :1] == actions).float(), squashed(last[..., 1:])], dim=2))
        given = self.body.outputs(x, prepared).view_as(cues) + cues
        (output, cell), outputs = memory[:, :-2].chunk(2, dim=1), []
        for step, own in enumerate(given.unbind()):
            if step and outcomes is not None:
                output, cell = output * (ongoing := outcomes[step - 1, :, 2:]), cell * ongoing
            gates, new = own.addmm(output, self.loop.weight.T).split([3 * size, size], dim=1)
            keep, write, show = gates.sigmoid().chunk(3, dim=1)
            cell = (keep * cell).addcmul(write, new.tanh())
            outputs.append(output := show * cell.tanh())
        recalled = torch.cat(outputs)
        if self.masks:
            recalled = torch.cat([recalled, x[:, -self.masks :]], dim=1)
        return recalled, torch.cat([output, cell], dim=1)

    def outputs(self, x: Tensor, prepared: list[Tensor], noise: Tensor | None = None) -> Tensor:
        return self._head(x[:, : self.config.hidden], noise)


def remembered(state: Tensor, outcome: Tensor) -> Tensor:
    """The next step's memory."""
    return torch.cat([state, outcome[:, :2]], dim=1) * outcome[:, 2:]
