"""`init_from`: the layers of another run's best policy that a new run can start from."""

from pathlib import Path
from typing import NamedTuple

from apexq.environments.tasks import action_names
from apexq.settings import values as settings
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.messages import Arrays
from apexq_core.task import Spec

_INPUT = "the input's centre"


class WarmStart(NamedTuple):
    arrays: Arrays  # of the new network
    news: str


def warm_start(config: Config, spec: Spec) -> WarmStart | None:
    """Runs none of the other run's code."""
    if config.init_from is None:
        return None
    from apexq_core.networks.build import make_network

    try:
        folder = RunFolder(Path(config.init_from).expanduser())
        source, policy = settings.validate(folder.settings()), folder.checkpoints.policy("best")
    except InputError as error:
        raise InputError(f"init_from: {error}") from None
    theirs = policy.weights.arrays
    theirs = {_plain(name): array for name, array in theirs.items()} | theirs
    wanted = make_network(config, spec).arrays()
    found = {name: theirs.get(name, theirs.get(_plain(name))) for name in wanted}
    anew = {
        _layer(name)
        for name, array in found.items()
        if array is None or array.shape != wanted[name].shape or _means_another_thing(name, source, config)
    }
    kept = [layer for layer in dict.fromkeys(map(_layer, wanted)) if layer not in anew]
    if not any(array.ndim > 1 and _layer(name) in kept for name, array in wanted.items()):
        raise InputError(
            f"init_from={config.init_from}: none of its layers fits this network; "
            f"--config {folder.path / 'config.yaml'} gives its settings"
        )
    which = f"kept {', '.join(kept)}; new are {', '.join(sorted(anew))}" if anew else "kept every layer"
    return WarmStart(
        {name: array for name, array in found.items() if array is not None and _layer(name) in kept},
        f"starting from {config.init_from} at update {policy.weights.version.update:,}: {which}",
    )


def _plain(name: str) -> str:
    """As a Q-network has it."""
    return name.removeprefix("policy.").removeprefix("critic.").removeprefix("body.")


def _layer(name: str) -> str:
    return _INPUT if _plain(name) in ("centre", "spread") else name.rpartition(".")[0] or name


def _means_another_thing(name: str, source: Config, config: Config) -> bool:
    """Though its shape is the same."""
    atari = source.env.atari and config.env.atari
    if _layer(name) == _INPUT:
        return atari and source.env.id != config.env.id
    if name.startswith("body.") or not _plain(name).startswith("advantage."):
        return False
    return source.method.output != config.method.output or (
        atari and action_names(source.env) != action_names(config.env)
    )
