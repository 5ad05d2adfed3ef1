"""One DQN update, on static buffers, so that CUDA can capture it as a graph."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.networks.network import HeadedNetwork
from apexq_core.objectives import Batch
from learner.optimizers import Descent


@dataclass
class Pass:
    """A network as an objective gets it: call it with states for their estimates."""

    module: HeadedNetwork
    noise: Tensor | None
    own_noise: tuple[Tensor, Tensor | None] | None = None  # states that get another draw, and that draw

    def __post_init__(self) -> None:
        self._prepared = self.module.prepared()

    def __call__(self, states: Tensor) -> Tensor:
        noise = self.own_noise[1] if self.own_noise and states is self.own_noise[0] else self.noise
        return self.module.estimates(states, self._prepared, noise)


class DQN:
    """A step down the objective's loss, and the target network.

    Fill `index` and `columns` as `feed.Work` describes them, draw `noise`, call `update`, and read
    `priorities`, and the `figures` of these `names`.
    """

    def __init__(self, config: Config, online: HeadedNetwork, frames: Tensor, stack: int) -> None:
        self._config, self._frames = config.learner, frames
        self.online, self.target = online, copy.deepcopy(online).requires_grad_(False)
        if config.learner.target_tau is None:  # bfloat16 would round a soft update away
            self.target.freeze()
        self.descent = Descent(config.learner, online.parameters())
        batch_size, device = config.learner.batch_size, frames.device
        self.index = torch.zeros(2, batch_size, stack, dtype=torch.int64, device=device)
        self.columns = torch.zeros(4, batch_size, device=device)
        self.noise = torch.zeros(3, 1, online.noise_size, device=device)  # a row for each pass
        assert online.objective is not None
        self._objective = online.objective.train()

    def inputs(self) -> Tensor:
        """The states, then the next states."""
        return self.online.inputs(self._frames, self.index.flatten(0, 1))

    def update(self) -> None:
        online, (action, reward, discount, weight) = self.online, self.columns
        noise, target_noise, chooser_noise = self.noise.unbind() if online.noise_size else [None] * 3
        state, next_state = self.inputs().chunk(2)
        loss, self.priorities, metrics = self._objective(
            Batch(state, action.long(), reward, discount, next_state, weight),
            Pass(online, chooser_noise, (state, noise)),
            Pass(self.target, target_noise),
        )
        named = {"loss": loss, "grad_norm": self.descent.step(loss), **metrics}
        with torch.no_grad():
            if (tau := self._config.target_tau) is not None:
                torch._foreach_lerp_(list(self.target.parameters()), list(online.parameters()), tau)
            self.names, self.figures = (
                list(named),
                torch.stack([torch.as_tensor(each).to(loss) for each in named.values()]),
            )
