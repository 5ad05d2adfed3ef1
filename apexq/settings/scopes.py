"""Which keys apply, given the switches that are on. Others are refused, and left out of `config.yaml`."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from apexq_core.config import Config
from apexq_core.errors import InputError


class Scope(NamedTuple):
    switch: str
    holds: Callable[[Any], bool]  # of the switch's value, when the keys apply
    keys: str  # with spaces between; `section.` stands for all of its keys


_EPSILON = (
    "actors.exploration actors.epsilon actors.ladder_exponent actors.epsilon_final actors.anneal_env_steps"
)
SCOPES = (
    Scope(
        "algorithm",
        lambda name: name == "dqn",
        "replay. checkpoint.replay network.dueling network.atoms network.support network.noisy "
        f"network.noisy_sigma {_EPSILON} actors.target_pass learner.n_step learner.double learner.loss "
        "learner.huber_delta learner.target_period learner.target_tau learner.decode "
        "learner.prefetch_samples learner.publish_seconds",
    ),
    Scope("algorithm", lambda name: name != "dqn", "rollout. eval.greedy"),
    Scope("algorithm", lambda name: name == "ppo", "ppo. network.shared_trunk"),
    Scope("algorithm", lambda name: name == "trpo", "trpo."),
    Scope("ppo.objective", lambda name: name == "clip", "ppo.clip"),
    Scope("ppo.objective", lambda name: name == "kl_penalty", "ppo.kl_target"),
    Scope("network.encoder", lambda name: name is None, "network.torso"),
    Scope("network.atoms", lambda atoms: atoms is not None, "network.support"),
    Scope("network.atoms", lambda atoms: atoms is None, "learner.loss learner.huber_delta"),
    Scope("learner.loss", lambda name: name == "huber", "learner.huber_delta"),
    Scope("network.noisy", lambda noisy: noisy, "network.noisy_sigma"),
    Scope("network.noisy", lambda noisy: not noisy, _EPSILON),
    Scope("learner.target_tau", lambda tau: tau is None, "learner.target_period"),
)


def excluded_by(key: str, config: Config) -> str | None:
    """The switch under which `key` does not apply, if any."""
    for scope in SCOPES:
        named = not {key, key.partition(".")[0] + "."}.isdisjoint(scope.keys.split())
        if named and not scope.holds(attrgetter(scope.switch)(config)):
            return scope.switch
    if key == "eval.epsilon" and config.draws_actions:
        return "eval.greedy"
    return None


def refuse_idle(layers: Sequence[dict[str, Any]], config: Config) -> None:
    """A later layer wins, so a switch in it overrides the keys of earlier ones that it makes idle.

    But keys for another algorithm are always a mistake.
    """
    for place, layer in enumerate(layers):
        for key in layer:
            switch = excluded_by(key, config)
            overridden = switch != "algorithm" and any(switch in later for later in layers[place + 1 :])
            if switch and not overridden:
                value = attrgetter(switch)(config)
                shown = "null" if value is None else str(value).lower() if isinstance(value, bool) else value
                raise InputError(f"{key} does not apply with {switch}={shown}")
