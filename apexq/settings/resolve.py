"""From a preset and the user's settings to a config that this machine can run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from apexq.environments.names import did_you_mean
from apexq.settings import sizing
from apexq.settings.machine import Machine
from apexq.settings.scopes import excluded_by, refuse_idle
from apexq.settings.values import Settings, from_file, validate
from apexq_core.config import OWN_ENVIRONMENT, Config
from apexq_core.errors import InputError

_FOLDER = Path(__file__).with_name("presets")
DEFAULT_PRESET = "fast"
PRESETS = sorted(path.stem for path in _FOLDER.glob("*.yaml") if "." not in path.stem)


class Resolved(NamedTuple):
    config: Config
    auto: Settings  # the values that were fitted to the machine


def resolve(preset: str, layers: Sequence[Settings], machine: Machine) -> Resolved:
    """Later layers win over earlier ones, and all of them over the preset."""
    chosen = {key: value for layer in layers for key, value in layer.items()}
    device = chosen.get("learner.device", "auto")
    on_gpu = (machine.device if device == "auto" else device) == "cuda"
    own = OWN_ENVIRONMENT.search(chosen.get("env.id", ""))
    variant = "gym" if own else "cuda" if on_gpu else "cpu"
    base = preset_settings(preset, variant)
    algorithm = validate({"algorithm": chosen.get("algorithm", base.get("algorithm", "dqn"))}).algorithm
    if algorithm != base.get("algorithm", "dqn"):
        if preset != DEFAULT_PRESET:
            raise InputError(
                f"the preset {preset} is not for algorithm={algorithm}; use --preset {algorithm}"
            )
        base = preset_settings(algorithm, variant)
    if chosen.get("network.encoder"):  # a user's layers take plain input, and may not suit a captured graph
        base |= {"network.input_scale": 1, "network.still_scale": 1, "learner.cuda_graph": False}
        base |= {"actors.device": "cpu"}
    return sized(base, layers, machine)


def preset_settings(preset: str, variant: str) -> Settings:
    """A preset's differences from the defaults, for Atari on a "cpu" or on "cuda", or for "gym"."""
    if preset not in PRESETS:
        hint = did_you_mean(preset, PRESETS) or f"; choose from {', '.join(PRESETS)}"
        raise InputError(f"unknown preset {preset!r}{hint}")
    # The capacity changes what is learned, so only a preset that says so fits it to the machine.
    settings: Settings = {key: "auto" for key in sizing.RULES if key != "replay.capacity"}
    settings |= from_file(_FOLDER / f"{preset}.yaml")
    for overlay in (_FOLDER / f"all.{variant}.yaml", _FOLDER / f"{preset}.{variant}.yaml"):
        settings |= from_file(overlay) if overlay.exists() else {}
    return settings


def sized(base: Settings, layers: Sequence[Settings], machine: Machine) -> Resolved:
    """Fill in what is `auto`, and refuse what cannot run. Only the user's `layers` must all apply."""
    settings = base | {key: value for layer in layers for key, value in layer.items()}
    switches = validate({key: value for key, value in settings.items() if key not in sizing.RULES})
    refuse_idle(layers, switches)
    settings = {key: value for key, value in settings.items() if not excluded_by(key, switches)}
    automatic = [key for key in sizing.RULES if settings.get(key) == "auto"]
    known = {key: value for key, value in settings.items() if key not in automatic}
    for key in automatic:
        known[key] = sizing.RULES[key](validate(known), machine)
    config = validate(known)
    sizing.check_consistent(config)
    sizing.check_fits(config, machine)
    return Resolved(config, {key: known[key] for key in automatic})
