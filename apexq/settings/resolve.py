"""From a preset and the user's settings to a config that this machine can run."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from apexq.environments.names import did_you_mean
from apexq.environments.own_networks import objective_settings
from apexq.environments.tasks import facts, idle_keys
from apexq.settings import sizing
from apexq.settings.machine import Machine
from apexq.settings.scopes import declared, excluded_by, idle_text
from apexq.settings.values import Settings, from_file, validate
from apexq_core.config import Config
from apexq_core.errors import InputError

_FOLDER = Path(__file__).with_name("presets")
DEFAULT_PRESET = "fast"
PRESETS = sorted(path.stem for path in _FOLDER.glob("*.yaml") if "." not in path.stem)
GAME_KEYS = ("env.id", "env.kwargs", "env.action_masks")
# One of these keys is meant to act, so it drops the preset's switch that would make it idle.
GIVES_WAY = {
    "learner.n_step": "learner.td_lambda",
    "learner.rescale": "network.bins",
    "learner.loss": "network.bins",
    "learner.huber_delta": "network.bins",
}


class Resolved(NamedTuple):
    config: Config
    auto: Settings  # the values that were fitted to the machine


class FileLayer(Settings):
    """Settings from a file, which may be one that an earlier version has written."""


def resolve(preset: str, layers: Sequence[Settings], machine: Machine, check: bool = True) -> Resolved:
    """Later layers win over earlier ones, and all of them over the preset."""
    chosen = {key: value for layer in layers for key, value in layer.items()}
    variant = _variant(chosen, machine)
    base = preset_settings(preset, variant)
    algorithm = validate({"algorithm": chosen.get("algorithm", base.get("algorithm", "dqn"))}).algorithm
    if algorithm != base.get("algorithm", "dqn"):
        if preset != DEFAULT_PRESET:
            raise InputError(
                f"the preset {preset} is not for algorithm={algorithm}; use --preset {algorithm}"
            )
        base = preset_settings(algorithm, variant)
    if chosen.get("network.encoder") or chosen.get(
        "learner.objective"
    ):  # a user's code may not suit a GPU's graph
        base |= {"learner.cuda_graph": False, "actors.device": "cpu"}
    if chosen.get("env.clip_rewards") is False:
        base["network.support"] = None
    for key, switch in GIVES_WAY.items():
        if key in chosen:
            base.pop(switch, None)
    return sized(base, layers, machine, check)


def _variant(chosen: Settings, machine: Machine) -> str:
    env = validate({"env.action_masks": True} | {key: chosen[key] for key in GAME_KEYS if key in chosen}).env
    if env.atari:
        device = chosen.get("learner.device", "auto")
        return machine.device if device == "auto" else str(device)
    found = facts(env)
    return "wrapped" if found.wraps_atari else "image" if found.kind == "image" else "gym"


def preset_settings(preset: str, variant: str) -> Settings:
    """A preset's differences from the defaults, for Atari on a "cpu", on "cuda" or "wrapped" by the user; or
    for a "gym" task, or one that shows an "image"."""
    if preset not in PRESETS:
        hint = did_you_mean(preset, PRESETS) or f"; choose from {', '.join(PRESETS)}"
        raise InputError(f"unknown preset {preset!r}{hint}")
    # The capacity changes what is learned, so only a preset that says so fits it to the machine.
    settings: Settings = {key: "auto" for key in sizing.RULES if key != "replay.capacity"}
    variants = ("gym", variant) if variant == "image" else (variant,)
    for name in (preset, *(f"{owner}.{each}" for each in variants for owner in ("all", preset))):
        settings |= _shipped().get(name, {})
    return settings


def sized(base: Settings, layers: Sequence[Settings], machine: Machine, check: bool = True) -> Resolved:
    """Fill in what is `auto`, and refuse what cannot run: with `check`, on this machine."""
    settings = base | {key: value for layer in layers for key, value in layer.items()}
    known = {key: value for key, value in settings.items() if not (key in sizing.RULES and value == "auto")}
    switches = validate(known)
    refuse_idle(layers, switches)
    known = {key: value for key, value in known.items() if not key.startswith("objective.")}
    known |= objective_settings(switches)
    auto: Settings = {}
    for key, rule in sizing.RULES.items():
        if settings.get(key) == "auto" and not excluded_by(key, switches):
            auto[key] = rule(validate(known | auto), machine)
    config = validate(known | auto)
    sizing.check_consistent(config)
    if check:
        sizing.check_fits(config, machine)
    return Resolved(config, auto)


def refuse_idle(layers: Sequence[Settings], config: Config) -> None:
    for place, layer in enumerate(layers):
        for key, value in layer.items():
            switch = idle_because(key, config)
            # A later layer wins, so its switch overrides the keys of earlier ones that it makes idle.
            harmless = switch != "algorithm" and (
                value in (declared(key).neutral, "auto")
                or any(switch in later for later in layers[place + 1 :] if switch != "env.id")
                or (isinstance(layer, FileLayer) and _is_untouched(key, value))
            )
            if switch and not harmless:
                raise InputError(idle_text(key, switch, config))


def idle_because(key: str, config: Config) -> str | None:
    """As `excluded_by`, but it also starts the game to see what that shows."""
    return excluded_by(key, config) or idle_keys(config).get(key)


def _is_untouched(key: str, value: object) -> bool:
    """Whether a saved config would hold this without anybody having chosen it."""
    usual = [declared(key).default, *(preset[key] for preset in _shipped().values() if key in preset)]
    return key in sizing.RULES or value in usual or (isinstance(value, list) and tuple(value) in usual)


@cache
def _shipped() -> dict[str, Settings]:
    return {path.stem: from_file(path) for path in _FOLDER.glob("*.yaml")}
