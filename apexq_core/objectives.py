"""Objectives of the DQN family: the built-in ones, and the door that they share with a user's.

docs/extending.md gives the contract. The learner calls an objective for its loss, and actors for first
priorities.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from apexq_core.config import Config
from apexq_core.maths import td
from apexq_core.task import ILLEGAL, Spec

SMALL_REWARD = 0.01
REACH = 100  # of a support that is not set, at first: all that rewards within [-1, 1] can add up to

Estimator = Callable[[Any], Tensor]  # states -> [B, A], or [B, A, width]


class Batch(NamedTuple):
    state: Any  # as the networks take them
    action: Tensor  # [B] int64
    reward: Tensor  # [B] discounted sum over k <= n steps
    discount: Tensor  # [B] gamma**k, or 0 after termination
    next_state: Any  # k steps on; None if `reward` is a whole λ-return
    weight: Tensor  # [B] importance weights


class Loss(NamedTuple):
    loss: Tensor  # [B], which is then weighted and averaged; or one number
    priorities: Tensor  # [B]; the sign does not count
    metrics: Mapping[str, Tensor] = {}


@dataclass
class Pass:
    """A network as an objective gets it: call it with states for their estimates."""

    module: Any
    noise: Tensor | None = None
    own_noise: tuple[Tensor, Tensor | None] | None = None  # states that get another draw, and that draw

    def __post_init__(self) -> None:
        self._prepared = self.module.prepared()

    def __call__(self, states: Tensor) -> Tensor:
        noise = self.own_noise[1] if self.own_noise and states is self.own_noise[0] else self.noise
        return self.module.estimates(states, self._prepared, noise)


class Objective(nn.Module):
    """Holds a function or an object of either origin. As part of the network, its state goes with that."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        super().__init__()
        self.rule, self.width = rule, getattr(rule, "width", None)

    def value(self, estimates: Tensor) -> Tensor:
        """[B, A], which play is greedy on."""
        return self.rule.value(estimates) if hasattr(self.rule, "value") else estimates

    def worst(self, estimates: Tensor) -> Tensor:
        """What stands in for the estimate of an illegal action, so that no target picks that."""
        if not getattr(self.rule, "logits", False):
            return estimates.new_full((), ILLEGAL)
        return ILLEGAL * torch.arange(estimates.shape[-1], device=estimates.device)

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        """With one number as the loss."""
        loss, priorities, metrics = Loss(*self.rule(batch, online, target))
        if loss.shape not in ((), batch.weight.shape):
            raise ValueError(f"the loss should be one number, or one for each sample, not {list(loss.shape)}")
        return Loss((batch.weight * loss).mean() if loss.ndim else loss, priorities.detach().float(), metrics)


def make_objective(config: Config, spec: Spec) -> Objective:
    built_in = Categorical if config.network.atoms else Histogram if config.binned else TemporalDifference
    factory: Any = spec.objective or built_in
    parameters = inspect.signature(factory).parameters
    offered = {"config": config, "actions": spec.actions}
    arguments = {name: value for name, value in offered.items() if name in parameters} | config.objective
    return Objective(partial(factory, **arguments) if takes_batches(factory) else factory(**arguments))


def takes_batches(factory: Callable[..., Any]) -> bool:
    """Whether it is the objective itself, and not what makes one."""
    parameters = inspect.signature(factory).parameters.values()
    return not inspect.isclass(factory) and sum(each.default is each.empty for each in parameters) >= 3


class TemporalDifference(nn.Module):
    """n-step Q-learning, under Huber's loss or the squared one."""

    peak: Tensor | None  # the largest reward so far, with network.small_rewards

    def __init__(self, config: Config) -> None:
        super().__init__()
        learner, scaled = (
            config.learner,
            config.network.small_rewards and not (config.env.atari or config.windowed or config.binned),
        )
        self._double, self._delta = learner.double, learner.huber_delta if learner.loss == "huber" else None
        self.register_buffer("peak", torch.zeros(()) if scaled else None)

    def value(self, estimates: Tensor) -> Tensor:
        return estimates if self.peak is None else estimates * _unit(self.peak)

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        with torch.no_grad():
            goal = batch.reward
            if self.peak is not None:
                goal = goal / _unit(self.peak.clamp_(min=goal.abs().max()))
            if batch.next_state is not None:
                priced = self._plain(target(batch.next_state))
                chooser = self._plain(online(batch.next_state)) if self._double else priced
                goal = td.q_target(goal, batch.discount, chooser, priced)
        return self._fit(td.of_action(online(batch.state), batch.action), goal)

    def _plain(self, estimates: Tensor) -> Tensor:
        """Values in the units that are learned."""
        return self.value(estimates) if self.peak is None else estimates

    def _fit(self, estimate: Tensor, goal: Tensor) -> Loss:
        error = goal - estimate
        return Loss(td.td_losses(error, self._delta), error, {"mean_q": self.value(estimate.detach().mean())})


def _unit(peak: Tensor) -> Tensor:
    """An optimizer's steps would drown the differences between smaller values."""
    return peak.where((peak > 0) & (peak < SMALL_REWARD), 1)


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

    def value(self, estimates: Tensor) -> Tensor:
        return (estimates + self.prior).softmax(dim=-1) @ self.returns

    def spread(self, goal: Tensor) -> Tensor:
        """[B] -> [B, bins] probabilities."""
        distance = (self.places - (goal / self.UNIT).asinh()[:, None]) / self._sigma
        return (-distance.square() / 2).softmax(dim=1)

    def _fit(self, estimate: Tensor, goal: Tensor) -> Loss:
        q = self.value(estimate.detach())
        loss = td.divergence(self.spread(goal), (estimate + self.prior).log_softmax(dim=1))
        return Loss(loss, goal - q, {"mean_q": q.mean()})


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
        self.width, self._double, ends = config.network.atoms, config.learner.double, config.network.support
        low, high = ends or (-REACH, REACH)
        self.register_buffer("support", torch.linspace(low, high, self.width), persistent=False)
        self.register_buffer("stretch", None if ends else torch.ones(()))

    def value(self, estimates: Tensor) -> Tensor:
        return td.expected(estimates.log_softmax(dim=-1), self._returns())

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        with torch.no_grad():
            priced = target(batch.next_state)
            best = self.value(online(batch.next_state) if self._double else priced).argmax(dim=1)
            mass = td.of_action(priced, best).log_softmax(dim=1).exp()
            returns = batch.reward[:, None] + batch.discount[:, None] * self._returns()
            if self.stretch is not None and self.training:
                furthest = (mass * returns).sum(dim=1).abs().max() / REACH
                self.stretch.copy_(self.stretch.where(furthest < 1.01 * self.stretch, 1.25 * furthest))
        log_probs = td.of_action(online(batch.state), batch.action).log_softmax(dim=1)
        error = td.divergence(td.project(returns, mass, self._returns()), log_probs)
        return Loss(error, error, {"mean_q": td.expected(log_probs, self._returns()).mean()})

    def _returns(self) -> Tensor:
        return self.support if self.stretch is None else self.support * self.stretch
