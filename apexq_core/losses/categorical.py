"""Distributions over fixed returns."""

import torch
from torch import Tensor, nn

from apexq_core.config import Config
from apexq_core.losses.backup import backed_up
from apexq_core.maths import td
from apexq_core.objectives import Batch, Estimator, Loss

REACH = 100  # of a support that is not set, at first: all that rewards within [-1, 1] can add up to


class Categorical(nn.Module):
    """C51 (Bellemare et al., 2017). An estimate is the logits of evenly spaced returns.

    A support that is not set is stretched whenever the mean of a target falls outside it.
    """

    logits = True
    support: Tensor
    stretch: Tensor | None

    def __init__(self, config: Config) -> None:
        super().__init__()
        assert config.network.atoms
        self.width, self._learner, ends = config.network.atoms, config.learner, config.network.support
        low, high = ends or (-REACH, REACH)
        self.register_buffer("support", torch.linspace(low, high, self.width), persistent=False)
        self.register_buffer("stretch", None if ends else torch.ones(()))

    def value(self, estimates: Tensor) -> Tensor:
        return td.expected(estimates.log_softmax(dim=-1), self._returns())

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        with torch.no_grad():
            reward, mass = backed_up(
                self._learner, batch, online, target, self.value, lambda each: each.log_softmax(dim=-1).exp()
            )
            returns = reward[:, None] + batch.discount[:, None] * self._returns()
            if self.stretch is not None and self.training:
                furthest = (mass * returns).sum(dim=1).abs().max() / REACH
                self.stretch.copy_(self.stretch.where(furthest < 1.01 * self.stretch, 1.25 * furthest))
        log_probs = td.of_action(online(batch.state), batch.action).log_softmax(dim=1)
        error = td.divergence(td.project(returns, mass, self._returns()), log_probs)
        return Loss(error, error, {"mean_q": td.expected(log_probs, self._returns()).mean()})

    def _returns(self) -> Tensor:
        return self.support if self.stretch is None else self.support * self.stretch
