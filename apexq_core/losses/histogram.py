"""Q-learning as classification."""

import math

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.losses.temporal_difference import TemporalDifference
from apexq_core.maths import td
from apexq_core.objectives import Batch, Loss


class Histogram(TemporalDifference):
    """The same targets, as Gaussians over bins, by cross-entropy (HL-Gauss; Farebrother et al., 2024).

    The bins are even in asinh, so that they are narrow near 0 and still reach far. A Gaussian there scales
    the mean of sinh by a constant, which `value` takes out: any bias would add up over the bootstraps.
    """

    UNIT, REACH = 2, 300  # returns at which the bins begin to widen, and at which they end
    SPREAD = 0.75  # in bins
    logits = True
    places: Tensor
    returns: Tensor
    prior: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        assert config.network.bins
        self.width, end = config.network.bins, math.asinh(self.REACH / self.UNIT)
        places, self._sigma = torch.linspace(-end, end, self.width), self.SPREAD * 2 * end / (self.width - 1)
        buffers = {
            "places": places,
            "returns": self.UNIT * places.sinh() * math.exp(-(self._sigma**2) / 2),
            "prior": -3 * places.abs(),  # or the noise of the far bins would drown the first values
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def _returns(self, estimates: Tensor) -> Tensor:
        return (estimates + self.prior).softmax(dim=-1) @ self.returns

    def spread(self, goal: Tensor) -> Tensor:
        """[B] -> [B, bins] probabilities."""
        distance = (self.places - (goal / self.UNIT).asinh()[:, None]) / self._sigma
        return (-distance.square() / 2).softmax(dim=1)

    def _fit(self, estimate: Tensor, goal: Tensor, batch: Batch) -> Loss:
        q = self.value(estimate.detach())
        loss = td.divergence(self.spread(goal), (estimate + self.prior).log_softmax(dim=1))
        return Loss(loss, goal - q, {"mean_q": q.mean()})
