"""A user's encoder and objective: their settings, and a trial that finds mistakes before a run starts."""

import inspect
import json
from collections.abc import Collection
from typing import Any

from apexq.environments.names import did_you_mean
from apexq.environments.user_code import blaming, factory
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.task import Spec

_GIVEN = ("batch", "online", "target", "config", "actions")  # parameters that apexq fills
_BATCH = 3


def objective_settings(config: Config) -> dict[str, Any]:
    """The `objective.` keys, with the defaults of its parameters, so that `config.yaml` is complete."""
    name = config.learner.objective
    if name is None:
        return {}
    made = factory("learner.objective", name)
    with blaming(f"learner.objective={name}"):
        parameters = inspect.signature(made).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        defaults = {each.name: each.default for each in named if each.name not in _GIVEN}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        for key in () if takes_any else config.objective.keys() - defaults.keys():
            hint = did_you_mean(key, defaults) or f"; it takes {', '.join(defaults) or 'none'}"
            raise InputError(f"it has no setting objective.{key}{hint}")
    plain = {key: value for key, value in defaults.items() if isinstance(value, int | float | str | None)}
    finite = {
        key: value for key, value in plain.items() if json.dumps(value).strip("-") not in ("NaN", "Infinity")
    }
    return {f"objective.{key}": value for key, value in (finite | config.objective).items()}


def try_networks(config: Config, spec: Spec, taken: Collection[str]) -> None:
    """`taken` has the names that an objective's metrics may not have."""
    named = " with ".join(f"{key}={name}" for key, name in config.own_code.items() if key != "env.id")
    if not named:
        return
    import torch

    from apexq_core.networks.build import make_network

    with blaming(named), torch.random.fork_rng(devices=[]):
        network = make_network(config, spec)
        frames = torch.zeros(_BATCH * spec.stack, *spec.frame_shape, dtype=torch.uint8)
        states = network.at_start(network.inputs(frames))
        loss = torch.cat([each.flatten() for each in network.appraise(states)]).sum()
        (_objective_loss(network, states, spec, taken) if spec.objective else loss).backward()
        for name, parameter in network.named_parameters():
            if parameter.requires_grad and parameter.grad is None and "_sigma" not in name:
                raise InputError(f"{name} has no part in the loss; remove it, or set requires_grad=False")


def _objective_loss(network: Any, states: Any, spec: Spec, taken: Collection[str]) -> Any:
    import copy

    import torch

    from apexq_core.objectives import Batch, Pass

    objective, ones = network.objective.train(), torch.ones(_BATCH)
    if (shape := network.preferences(states, network.prepared()).shape) != (_BATCH, spec.actions):
        raise InputError(f"its `value` should give [batch, actions], not {list(shape)}")
    before = _plain_state(objective.rule)
    batch = Batch(states, torch.zeros(_BATCH, dtype=torch.int64), ones, ones / 2, states.clone(), ones)
    loss, priorities, metrics = objective(batch, Pass(network), Pass(copy.deepcopy(network).freeze()))
    if priorities.shape != (_BATCH,):
        raise InputError(
            f"its priorities should be one for each sample, not of shape {list(priorities.shape)}"
        )
    for name in metrics:
        if name in taken or not (name.isascii() and name.isidentifier()):
            raise InputError(f"its metric {name!r} needs a name of its own, of letters, digits and _")
    for name, _ in _plain_state(objective.rule).items() - before.items():
        raise InputError(
            f"self.{name} changes as it trains, and would be lost on a resume; "
            "make the class a torch.nn.Module, and keep that in a buffer (register_buffer)"
        )
    return loss


def _plain_state(rule: Any) -> dict[str, str]:
    """Its numbers and tensors that are neither buffers nor parameters."""
    values = getattr(rule, "__dict__", {}).items()
    return {
        name: repr(value)
        for name, value in values
        if isinstance(value, int | float) or hasattr(value, "shape")
    }
