"""Objectives of the DQN family: the built-in ones, and the door that they share with a user's.

docs/extending.md gives the contract. The learner calls an objective for its loss, and actors for first
priorities.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from apexq_core.config import Config
from apexq_core.maths import td
from apexq_core.task import Spec

SMALL_REWARD = 0.01
REACH = 100  # of a support that is not set, at first: all that rewards within [-1, 1] can add up to

Estimator = Callable[[Any], Tensor]  # states -> [B, A], or [B, A, width]


class Batch(NamedTuple):
    state: Any  # as the networks take them
    action: Tensor  # [B] int64
    reward: Tensor  # [B] discounted sum over k <= n steps
    discount: Tensor  # [B] gamma**k, or 0 after termination
    next_state: Any  # k steps on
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

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        """With one number as the loss."""
        loss, priorities, metrics = Loss(*self.rule(batch, online, target))
        if loss.shape not in ((), batch.weight.shape):
            raise ValueError(f"the loss should be one number, or one for each sample, not {list(loss.shape)}")
        return Loss((batch.weight * loss).mean() if loss.ndim else loss, priorities.detach().float(), metrics)


def make_objective(config: Config, spec: Spec) -> Objective:
    built_in = Categorical if config.network.atoms else Regression if config.windowed else TemporalDifference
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
        learner, scaled = config.learner, config.network.small_rewards and not config.env.atari
        self._double, self._delta = learner.double, learner.huber_delta if learner.loss == "huber" else None
        self.register_buffer("peak", torch.zeros(()) if scaled else None)

    def value(self, estimates: Tensor) -> Tensor:
        return estimates if self.peak is None else estimates * _unit(self.peak)

    def forward(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        with torch.no_grad():
            priced, reward = target(batch.next_state), batch.reward
            chooser = online(batch.next_state) if self._double else priced
            if self.peak is not None:
                reward = reward / _unit(self.peak.clamp_(min=reward.abs().max()))
        q = td.of_action(online(batch.state), batch.action)
        error = td.q_target(reward, batch.discount, chooser, priced) - q
        return Loss(td.td_losses(error, self._delta), error, {"mean_q": self.value(q.detach().mean())})


def _unit(peak: Tensor) -> Tensor:
    """An optimizer's steps would drown the differences between smaller values."""
    return peak.where((peak > 0) & (peak < SMALL_REWARD), 1)


class Regression:
    """Towards returns that are worked out already. They come as the rewards, and there is no next state."""

    def __init__(self, config: Config) -> None:
        self._delta = config.learner.huber_delta if config.learner.loss == "huber" else None

    def __call__(self, batch: Batch, online: Estimator, target: Estimator) -> Loss:
        q = td.of_action(online(batch.state), batch.action)
        return Loss(
            td.td_losses(batch.reward - q, self._delta), batch.reward - q, {"mean_q": q.detach().mean()}
        )


class Categorical(nn.Module):
    """C51 (Bellemare et al., 2017). An estimate is the logits of evenly spaced returns.

    A support that is not set is stretched whenever the mean of a target falls outside it.
    """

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
