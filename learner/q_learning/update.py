"""One DQN update, on static buffers, so that CUDA can capture it as a graph."""

import copy

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.errors import RunError
from apexq_core.networks.network import HeadedNetwork
from apexq_core.networks.noise import draw_noise
from apexq_core.networks.pixels import Shifter
from apexq_core.objectives import Batch, Loss, Pass
from apexq_core.task import Spec
from learner.descent import Descent


class DQN:
    """A step down the objective's loss, and the target network.

    Fill `index` and `columns` as `feed.Work` describes them, call `draw` and `update`, and read
    `priorities`, and the `figures` of these `names`.
    """

    more: tuple[Tensor, ...] = ()

    def __init__(self, config: Config, online: HeadedNetwork, frames: Tensor, spec: Spec) -> None:
        self._config, self._frames = config.learner, frames
        self.online, self.target = online, copy.deepcopy(online).requires_grad_(False)
        if config.learner.target_tau is None:  # bfloat16 would round a soft update away
            self.target.freeze()
        self.descent = Descent(config.learner, online)
        batch_size, device = config.learner.batch_size, frames.device
        self.index = torch.zeros(
            1 if config.windowed else 2, batch_size, spec.stack, dtype=torch.int64, device=device
        )
        self.columns = torch.zeros(4, batch_size, device=device)
        self.noise = torch.zeros(3, 1, online.noise_size, device=device)  # a row for each pass
        self.shifter = Shifter(spec.stack, spec.frame_shape, config.shift, device) if config.shift else None
        self.shifts = torch.zeros(self.index.shape[:2].numel(), dtype=torch.int64, device=device)
        assert online.objective is not None
        self._objective = online.objective.train()
        self.names: list[str] = []

    def inputs(self) -> Tensor:
        """The states, then any next states."""
        x = self.online.inputs(self._frames, self.index.flatten(0, 1))
        return self.shifter(x, self.shifts) if self.shifter else x

    def draw(self, generator: torch.Generator) -> None:
        """All that is random in an update."""
        if self.online.noise_size:
            draw_noise(self.noise, generator)
        if self.shifter:
            self.shifts.random_(self.shifter.count, generator=generator)

    def _loss(self, noise: Tensor | None, target_noise: Tensor | None, chooser_noise: Tensor | None) -> Loss:
        online, (action, reward, discount, weight) = self.online, self.columns
        state, next_state, *_ = *self.inputs().chunk(len(self.index)), None
        return self._objective(
            Batch(state, action.long(), reward, discount, next_state, weight, self._fractions(noise)),
            Pass(online, chooser_noise, (state, noise)),
            Pass(self.target, target_noise),
        )

    def _fractions(self, noise: Tensor | None) -> Tensor | None:
        return None if self.online.fractions is None else self.online.fractions.drawn(noise)

    def update(self) -> None:
        online = self.online
        loss, self.priorities, metrics = self._loss(*self.noise.unbind() if online.noise_size else [None] * 3)
        named = {"loss": loss, "grad_norm": self.descent.step(loss), **metrics}
        with torch.no_grad():
            if (tau := self._config.target_tau) is not None:
                torch._foreach_lerp_(list(self.target.parameters()), list(online.parameters()), tau)
            if self.names and self.names != list(named):
                raise RunError(
                    f"the objective's metrics have changed to {list(metrics)}; they must stay the same"
                )
            figures = (
                (each if torch.is_tensor(each) else loss.new_tensor(each)).float() for each in named.values()
            )
            self.names, self.figures = (
                list(named),
                torch.stack([each.mean() if each.ndim else each for each in figures]),
            )
