"""One DQN update, on static buffers, so that CUDA can capture it as a graph."""

import copy

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.network import Network
from apexq_core.td import bootstrap_value, weighted_huber
from learner.optimizers import OPTIMIZERS


class DQN:
    """n-step Q-learning with a Huber loss, a target network and, optionally, double Q-learning.

    Fill `index` and `columns` as `feed.Work` describes them, call `update`, and read `out`.
    """

    def __init__(self, config: Config, online: Network, frames: Tensor, stack: int) -> None:
        self._config, self._frames = config.learner, frames
        self.online = online
        self.target = copy.deepcopy(online).freeze()
        self._parameters: list[Tensor] = [each for each in online.parameters() if each.requires_grad]
        self.optimizer = OPTIMIZERS[config.learner.optimizer](
            self._parameters, config.learner.lr, config.learner.optimizer_eps
        )
        batch_size, device = config.learner.batch_size, frames.device
        self.index = torch.zeros(2, batch_size, stack, dtype=torch.int64, device=device)
        self.columns = torch.zeros(4, batch_size, device=device)
        self.out = torch.zeros(batch_size + 3, device=device)  # TD errors; loss, mean Q, gradient norm

    def inputs(self) -> Tensor:
        """The states, then the next states."""
        return self.online.inputs(self._frames, self.index.flatten(0, 1))

    def update(self) -> None:
        config = self._config
        action, reward, discount, weight = self.columns
        state, next_state = self.inputs().chunk(2)
        trunk = self.online.trunk()
        with torch.no_grad():
            next_q = self.target.q_values(next_state, self.target.trunk())
            chooser = self.online.q_values(next_state, trunk) if config.double else next_q
        q = self.online.q_values(state, trunk).gather(1, action.long()[:, None]).squeeze(1)
        td_error = reward + discount * bootstrap_value(chooser, next_q) - q
        loss = weighted_huber(td_error, weight, config.huber_delta)
        self.online.zero_grad()
        loss.backward()
        gradients = [each.grad for each in self._parameters if each.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if config.max_grad_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, config.max_grad_norm, norm, foreach=True)
        self.optimizer.step(gradients)
        with torch.no_grad():
            torch.cat([td_error, torch.stack([loss, q.mean(), norm])], out=self.out)
