"""One DQN update, on static buffers, so that CUDA can capture it as a graph."""

import copy

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.network import QNetwork
from apexq_core.td import bootstrap_value, weighted_huber
from learner.optimizers import make_optimizer


class DQN:
    """n-step Q-learning with a Huber loss, a target network and, optionally, double Q-learning.

    Fill `index` and `columns` as `feed.Work` describes them, call `update`, and read `out`.
    """

    def __init__(self, config: Config, online: QNetwork, frames: Tensor, stack: int) -> None:
        self._config, self._frames = config.learner, frames
        self.online = online
        self.target = copy.deepcopy(online).requires_grad_(False)
        self.optimizer = make_optimizer(config.learner, online.parameters())
        batch_size, device = config.learner.batch_size, frames.device
        self.index = torch.zeros(2, batch_size, stack, dtype=torch.int64, device=device)
        self.columns = torch.zeros(4, batch_size, device=device)
        self.out = torch.zeros(batch_size + 3, device=device)  # TD errors; loss, mean Q, gradient norm

    def stacks(self) -> Tensor:
        """The states, then the next states: [2B, stack, H, W]."""
        words = self._frames.flatten(1).view(torch.int64)  # copied eight pixels at a time
        gathered = words.index_select(0, self.index.flatten()).view(torch.uint8)
        return gathered.view(-1, self.index.shape[-1], *self._frames.shape[1:])

    def update(self) -> None:
        config = self._config
        action, reward, discount, weight = self.columns
        with torch.no_grad():
            state, next_state = self.online.inputs(self.stacks()).chunk(2)
            next_q = self.target.q_values(next_state)
            chooser = self.online.q_values(next_state) if config.double else next_q
            target = reward + discount * bootstrap_value(chooser, next_q)
        q = self.online.q_values(state).gather(1, action.long()[:, None]).squeeze(1)
        td_error = target - q
        loss = weighted_huber(td_error, weight, config.huber_delta)
        self.optimizer.zero_grad()
        loss.backward()
        limit = config.max_grad_norm or float("inf")
        norm = torch.nn.utils.clip_grad_norm_(self.online.parameters(), limit, foreach=True)
        self.optimizer.step()
        with torch.no_grad():
            torch.cat([td_error, torch.stack([loss, q.mean(), norm])], out=self.out)
