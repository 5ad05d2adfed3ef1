"""From `env.id` and `network.encoder` to a task. A user's own code is found, tried and readied to travel."""

import importlib
import math
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from apexq.environments.names import unknown_game
from apexq.environments.role_imports import ROLES, claim_role_packages
from apexq_core.config import Config, EnvConfig
from apexq_core.errors import InputError
from apexq_core.task import ATARI_FRAME_SHAPE, ATARI_STACK, Spec, Task


class FrameSize(NamedTuple):
    nbytes: int
    stack: int


def frame_size(game: str) -> FrameSize:
    """Only a game that is not Atari is started to find out."""
    if EnvConfig(id=game).atari:
        return FrameSize(math.prod(ATARI_FRAME_SHAPE), ATARI_STACK)
    return FrameSize(math.prod(_environment(game, Path.cwd())[1].frame_shape), 1)


def make_task(config: Config) -> Task:
    """Raises InputError for whatever would fail in the roles."""
    claim_role_packages()
    from actors.atari import AtariTask
    from actors.gym import GymTask

    name, encoder = config.network.encoder, None
    if name is not None:
        with _blaming(f"network.encoder={name}"):
            module, _, attribute = name.partition(":")
            encoder = getattr(_import(module), attribute)
    task: Task
    if config.env.atari:
        task = AtariTask(config.env, encoder)
    else:
        factory, spec = _environment(config.env.id, Path.cwd())
        task = GymTask(factory, replace(spec, encoder=encoder))
    if config.network.torso != "nature" and task.spec.state.kind != "image":
        raise InputError(f"network.torso={config.network.torso} needs images, and {config.env.id} shows none")
    if encoder is not None:
        with _blaming(f"network.encoder={name}"):
            _try_network(config, task.spec)
    return task


def send_own_code_along(task: Task) -> None:
    """Have Ray pickle the modules of the working folder by value, so that no node needs a copy."""
    from ray import cloudpickle

    installed = [Path(sysconfig.get_path(kind)).resolve() for kind in ("stdlib", "purelib", "platlib")]
    own = {path.stem for path in Path.cwd().iterdir()} - {*ROLES, "apexq", "apexq_core"}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in own and getattr(module, "__name__", None) == name:
            parents = Path(getattr(module, "__file__", None) or "/").resolve().parents
            if Path.cwd() in parents and not any(folder in parents for folder in installed):
                cloudpickle.register_pickle_by_value(module)
    with _blaming("the environment or the encoder cannot be sent to Ray's workers"):
        cloudpickle.dumps(task)


@cache
def _environment(game: str, folder: Path) -> tuple[Callable[..., Any], Spec]:
    """For `module:factory`, a Gymnasium id, or `module:ID` where importing the module registers the id."""
    claim_role_packages()
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    from actors.gym import GymTask, spec_of

    module, _, name = game.rpartition(":")
    with _blaming(game):
        imported = _import(module) if module else None
        if imported is not None and name not in gymnasium.registry:
            factory = getattr(imported, name)
    if name in gymnasium.registry:
        with _blaming(game):  # the registration travels too, as workers have not run it
            registered = gymnasium.spec(name)
            entry = registered.entry_point
            creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
            factory = partial(
                gymnasium.make, replace(registered, entry_point=creator), disable_env_checker=True
            )
    elif imported is None:
        raise unknown_game(game)
    with _blaming(game):
        if not isinstance(env := factory(), gymnasium.Env):
            raise InputError(f"it should make a gymnasium.Env, not {type(env).__name__}")
        with closing(env):
            spec = spec_of(env)
            _try_games(GymTask(lambda: env, spec))
    return factory, spec


def _try_games(task: Task) -> None:
    import numpy as np

    games = task.make(1, 1, 10)
    games.reset(np.zeros(1, np.int32))
    games.send(np.zeros(1, int))
    games.recv()


def _try_network(config: Config, spec: Spec) -> None:
    import torch

    from apexq_core.networks.actor_critic import ActorCritic
    from apexq_core.networks.build import make_network

    with torch.random.fork_rng(devices=[]):
        network = make_network(config, spec)
    network = network.policy if isinstance(network, ActorCritic) else network
    network(torch.zeros(3, spec.stack, *spec.frame_shape, dtype=torch.uint8)).sum().backward()
    for name, parameter in network.named_parameters():
        if name.startswith("encoder.") and parameter.requires_grad and parameter.grad is None:
            raise InputError(f"{name} has no part in the output; remove it, or set requires_grad=False")


def _import(module: str) -> ModuleType:
    """The working folder comes first, as it does for `python -m`."""
    if module.partition(".")[0] in ROLES:
        raise InputError(f"{module!r} is the name of one of apexq's packages; please rename yours")
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        importlib.invalidate_caches()
        return importlib.import_module(module)
    finally:
        sys.path.remove(folder)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """An error in a user's code is a mistake in the input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
    except Exception as error:
        places = [f" ({each.filename}:{each.lineno})" for each in traceback.extract_tb(error.__traceback__)]
        own = [place for place in places if str(Path.cwd()) in place and "site-packages" not in place]
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        raise InputError(f"{what}: {cause}{own[-1] if own else ''}") from error


def objective_settings(config: Config) -> dict[str, Any]:
    return {}


def idle_keys(config: Config) -> set[str]:
    return set()
