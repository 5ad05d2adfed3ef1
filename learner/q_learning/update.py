"""One DQN update, on static buffers, so that CUDA can capture it as a graph."""

import copy

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.maths import td
from apexq_core.networks.network import HeadedNetwork
from learner.optimizers import Descent


class DQN:
    """n-step Q-learning with a target network, and every switch of the family.

    Fill `index` and `columns` as `feed.Work` describes them, draw `noise`, call `update`, and read `out`.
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
        self.out = torch.zeros(batch_size + 3, device=device)  # errors; loss, mean Q, gradient norm

    def inputs(self) -> Tensor:
        """The states, then the next states."""
        return self.online.inputs(self._frames, self.index.flatten(0, 1))

    def update(self) -> None:
        config, online, support = self._config, self.online, self.online.support
        action, reward, discount, weight = self.columns
        noise, target_noise, chooser_noise = self.noise.unbind() if online.noise_size else [None] * 3
        state, next_state = self.inputs().chunk(2)
        trunk = online.trunk()
        with torch.no_grad():
            priced = self.target.estimates(next_state, self.target.trunk(), target_noise)
            chooser = online.estimates(next_state, trunk, chooser_noise) if config.double else priced
        estimate = td.of_action(online.estimates(state, trunk, noise), action.long())
        error = td.errors(
            estimate, reward, discount, td.bootstrap_estimate(chooser, priced, support), support
        )
        delta = config.huber_delta if config.loss == "huber" else None
        loss = (weight * (td.td_losses(error, delta) if support is None else error)).mean()
        norm = self.descent.step(loss)
        with torch.no_grad():
            if config.target_tau is not None:
                torch._foreach_lerp_(
                    list(self.target.parameters()), list(online.parameters()), config.target_tau
                )
            torch.cat([error, torch.stack([loss, td.expected(estimate, support).mean(), norm])], out=self.out)
