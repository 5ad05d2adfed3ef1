"""The maths of policy gradients (Schulman et al., 2015 and 2017)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

PENALTY_RANGE = (2.0**-20, 2.0**20)  # so that a long streak leaves a factor that can come back
DRIFT = ("kl", "clip_fraction", "entropy")  # what `Samples.drift` gives


class Samples(NamedTuple):
    """Steps of a rollout. The anchor is the learner's policy before it trains on them."""

    valid: Tensor  # [B] 0 for a row that is no transition, else 1
    action: Tensor  # [B]
    advantage: Tensor  # [B]
    returns: Tensor  # [B] the value's target
    weight: Tensor  # [B] the anchor's probability of the action, over the actor's
    anchor: Tensor  # [B, A] log-probabilities

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.valid).sum() / self.valid.sum().clamp(min=1)

    def normalised(self) -> Tensor:
        """The advantages, at mean 0 and standard deviation 1."""
        centred = (self.advantage - self.mean(self.advantage)) * self.valid
        return centred / ((centred.square().sum() / (self.valid.sum() - 1).clamp(min=1)).sqrt() + 1e-8)

    def ratio(self, log_probs: Tensor) -> Tensor:
        """The probability of each action under `log_probs` [B, A], over the anchor's."""
        return ((log_probs - self.anchor).gather(1, self.action[:, None])[:, 0] * self.valid).exp()

    def take(self, rows: Tensor | slice) -> "Samples":
        return Samples(*(column[rows] for column in self))

    def drift(self, log_probs: Tensor, clip: float) -> Tensor:
        """The mean KL divergence from the anchor, the share of ratios beyond `clip`, and the entropy."""
        clipped = (self.ratio(log_probs) - 1).abs() > clip
        return torch.stack([*map(self.mean, (kl(self.anchor, log_probs), clipped, entropy(log_probs)))])


def clipped_gain(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's objective: nothing is gained by moving a ratio beyond 1 ± clip."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def kl(anchor: Tensor, log_probs: Tensor) -> Tensor:
    """KL(anchor ‖ policy) for each row of two sets of log-probabilities [B, A]."""
    return (anchor.exp() * (anchor - log_probs)).sum(dim=1)


def entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(dim=1)


def adapted_penalty(penalty: float, divergence: float, target: float) -> float:
    """Halved below target / 1.5, and doubled above 1.5 × target."""
    factor = 0.5 if divergence < target / 1.5 else 2 if divergence > target * 1.5 else 1
    return float(np.clip(penalty * factor, *PENALTY_RANGE))


def explained_variance(values: np.ndarray, returns: np.ndarray) -> float | None:
    """1 for exact values, 0 for a constant. None if the returns do not vary."""
    return float(1 - (returns - values).var() / spread) if (spread := returns.var()) > 0 else None
