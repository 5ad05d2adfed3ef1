"""Quantile regression, for implicit quantile networks (Dabney et al., 2018)."""

from torch import Tensor

from apexq_core.config import Config
from apexq_core.losses.temporal_difference import TemporalDifference
from apexq_core.maths import td
from apexq_core.objectives import Batch, Loss


class Quantiles(TemporalDifference):
    """An estimate is the returns at `batch.fractions`, one in each of N equal shares of the distribution."""

    implicit = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.width = config.quantiles

    def value(self, estimates: Tensor) -> Tensor:
        return self._returns(estimates).mean(dim=-1)

    def _fit(self, estimate: Tensor, goal: Tensor, batch: Batch) -> Loss:
        """`goal` is [B, N] equally likely returns, or one λ-return for each sample."""
        errors = self._learned(goal).view(len(goal), 1, -1) - estimate[:, :, None]
        share = 0.5 if batch.fractions is None else batch.fractions[..., None]
        losses = td.td_losses(errors, self._delta) * (share - (errors < 0).float()).abs()
        metrics = {"mean_q": self.value(estimate.detach()).mean()}
        return Loss(losses.mean(dim=2).sum(dim=1), errors.mean(dim=(1, 2)), metrics)
