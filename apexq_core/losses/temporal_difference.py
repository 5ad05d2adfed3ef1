"""Q-learning, under Huber's loss or the squared one."""

import torch
from torch import Tensor, nn

from apexq_core.config import Config
from apexq_core.losses.backup import backed_up
from apexq_core.maths import td
from apexq_core.objectives import Batch, Estimator, Loss

SMALL_REWARD = 0.01


class TemporalDifference(nn.Module):
    peak: Tensor | None  # the largest reward so far, with network.small_rewards

    def __init__(self, config: Config) -> None:
        super().__init__()
        learner = self._learner = config.learner
        self._delta = learner.huber_delta if learner.loss == "huber" else None
        self._rescaled = learner.rescale and not config.binned
        plain = not (config.env.atari or config.windowed or config.binned)
        self.register_buffer("peak", torch.zeros(()) if config.network.small_rewards and plain else None)

    def value(self, estimates: Tensor) -> Tensor:
        return self._returns(estimates)

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        with torch.no_grad():
            goal = batch.reward
            if self.peak is not None:
                self.peak.clamp_(min=goal.abs().max())
            if batch.next_state is not None:
                reward, later = backed_up(self._learner, batch, online, target, self.value, self._returns)
                goal = (reward + batch.discount * later.movedim(0, -1)).movedim(-1, 0)
        return self._fit(td.of_action(online(batch.state), batch.action), goal, batch)

    def _returns(self, estimates: Tensor) -> Tensor:
        """In the rewards' own units."""
        estimates = td.unsquashed(estimates) if self._rescaled else estimates
        return estimates if self.peak is None else estimates * _unit(self.peak)

    def _learned(self, returns: Tensor) -> Tensor:
        returns = returns if self.peak is None else returns / _unit(self.peak)
        return td.squashed(returns) if self._rescaled else returns

    def _fit(self, estimate: Tensor, goal: Tensor, batch: Batch) -> Loss:
        error = self._learned(goal) - estimate
        return Loss(td.td_losses(error, self._delta), error, {"mean_q": self.value(estimate.detach()).mean()})


def _unit(peak: Tensor) -> Tensor:
    """An optimizer's steps would drown the differences between smaller values."""
    return peak.where((peak > 0) & (peak < SMALL_REWARD), 1)
