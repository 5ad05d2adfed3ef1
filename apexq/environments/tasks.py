"""From a config to its task, and what must be known of a game before it is played."""

import importlib
import json
import math
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from apexq.environments.names import unknown_game
from apexq.environments.role_imports import claim_role_packages
from apexq.environments.user_code import blaming, factory, given, imported
from apexq_core.config import Config, EnvConfig
from apexq_core.errors import InputError
from apexq_core.task import ATARI_FRAME_SHAPE, HALVED_FRAME_SHAPE, RAM, Spec, Task

if TYPE_CHECKING:
    from actors.gym import GymTask

TRIAL_STEPS, TRIAL_SECONDS = 30, 0.2  # of each play before a run


class Facts(NamedTuple):
    kind: str  # also of a structured observation that has one
    nbytes: int  # of a frame
    stack: int
    slowest_seconds: float = 0.0  # of its calls
    step_seconds: float = 0.0  # of a usual one
    waits: bool = False  # whether a step is mostly spent waiting, as for a simulator
    wraps_atari: bool = False


class _Tried(NamedTuple):
    factory: Callable[..., Any]
    spec: Spec
    reusable: bool
    facts: Facts


def facts(env: EnvConfig, half: bool = False) -> Facts:
    """Only a game that is not Atari is started to find out."""
    if not env.atari:
        return _trial(env).facts
    shape = HALVED_FRAME_SHAPE if half else ATARI_FRAME_SHAPE
    return Facts("vector", RAM.size, 1) if env.ram else Facts("image", math.prod(shape), env.stack)


def idle_keys(config: Config) -> dict[str, str]:
    """The keys that do not apply to what the game shows, each with the key that is the reason."""
    kind, cause = facts(config.env).kind, "env.ram" if config.env.atari else "env.id"
    idle = dict.fromkeys([] if kind == "image" else ["network.torso", "network.channels"], cause)
    if kind == "discrete" or (kind == "image" and config.network.encoder):
        idle["network.centre_input"] = "env.id" if kind == "discrete" else "network.encoder"
    return idle


def make_task(config: Config) -> Task:
    claim_role_packages()
    from actors.atari import AtariTask
    from actors.gym import GymTask
    from actors.rewards import try_shaping

    encoder = factory("network.encoder", config.network.encoder)
    objective = factory("learner.objective", config.learner.objective)
    if shaping := factory("env.shaping", config.env.shaping):
        with blaming(f"env.shaping={config.env.shaping}"):
            try_shaping(shaping, config.env.atari)
    if config.env.atari:
        return AtariTask(config.env, encoder, objective, config.halved, shaping)
    tried = _trial(config.env)
    spec = replace(tried.spec, encoder=encoder, objective=objective, shaping=shaping)
    return GymTask(tried.factory, spec, config.recovery.retries, tried.reusable, config.env.log_info)


def action_names(env: EnvConfig) -> tuple[str, ...]:
    """Of an Atari game."""
    claim_role_packages()
    from actors.atari import AtariTask

    return AtariTask(env).spec.action_names


def _trial(env: EnvConfig) -> _Tried:
    return _tried(env.id, json.dumps(env.kwargs), env.action_masks, Path.cwd(), given(env.id))


@cache
def _tried(game: str, kwargs: str, masks: bool, folder: Path, definition: object) -> _Tried:
    """Raises InputError for whatever would fail in the roles, or teach them nothing.

    Another `folder`, or a new `definition` in a notebook, makes the same name another game.
    """
    claim_role_packages()
    import gymnasium

    from actors.gym_contract import spec_of, with_masks

    make = partial(_maker(game), **json.loads(kwargs))
    with blaming(game), ExitStack() as stack:
        start = time.monotonic()
        if not isinstance(env := make(), gymnasium.Env):
            raise InputError(f"it should make a gymnasium.Env, not {type(env).__name__}")
        making_seconds = time.monotonic() - start
        with closing(env):
            spec, layer = spec_of(env), env
            while isinstance(layer, gymnasium.Wrapper):
                if "obs_rms" in vars(layer) and getattr(layer, "update_running_mean", True):
                    raise InputError(
                        f"{type(layer).__name__} keeps running statistics, which no trained policy can take "
                        "with it. Remove it: apexq scales features itself"
                    )
                layer = layer.env
        from actors.gym import GymTask

        def another() -> gymnasium.Env:
            if (other := make()).unwrapped is env.unwrapped:
                raise InputError("it gives the same environment twice; each call must make a new one")
            return other

        played = _played(stack.enter_context(closing(GymTask(another, spec, retries=2))), masks)
    spec, usual = with_masks(spec) if played.masked else spec, median(played.seconds)
    seen = spec.state
    found = Facts(
        "image" if seen.has_image else seen.kind,
        spec.frame_bytes,
        1,
        max(making_seconds, *played.seconds),
        usual,
        median(played.cpu_seconds) < usual / 4,
        type(layer).__module__.startswith("ale_py"),
    )
    return _Tried(make, spec, played.reusable, found)


class _Played(NamedTuple):
    reusable: bool  # whether a seed gives the same play a second time
    masked: bool
    seconds: list[float]  # of each call
    cpu_seconds: list[float]


def _played(task: "GymTask", masks: bool) -> _Played:
    from actors.gym_contract import legal_actions

    games, plays, seconds, cpu_seconds = task.make(1, 1, TRIAL_STEPS), [], [], []
    masked, action = False, 0
    for _ in range(2):
        play: list[tuple[bytes, float]] = []
        end = time.monotonic() + TRIAL_SECONDS
        while len(play) < 2 or (len(play) < TRIAL_STEPS and time.monotonic() < end):
            start, cpu_start = time.monotonic(), time.process_time()
            games.send(np.array([action]))
            seen = games.recv() if play else games.reset(np.zeros(1, np.int32))
            seconds.append(time.monotonic() - start)
            cpu_seconds.append(time.process_time() - cpu_start)
            if masked := masked if play else masks and games.mask() is not None:
                action = int(
                    legal_actions(
                        games.mask(), task.spec.actions, (seen.terminated | seen.truncated).item()
                    ).argmax()
                )
            play.append((seen.frame.tobytes(), seen.reward.item()))
        plays.append(play)
    return _Played(
        all(one == other for one, other in zip(*plays, strict=False)), masked, seconds, cpu_seconds
    )


def _register_installed(name: str) -> None:
    """Imports the installed package that an id begins with, as MiniGrid-Empty-5x5-v0 does with minigrid."""
    family = re.split(r"[-/]", name)[0].lower()
    with blaming(name):
        for entry in metadata.entry_points(group="gymnasium.envs"):
            if family in (entry.name.lower(), entry.module.partition(".")[0].lower()):
                entry.load()()
                return
        # Only a package that builds on Gymnasium: a run folder may name any id.
        with suppress(metadata.PackageNotFoundError):
            if any(each.lower().startswith("gymnasium") for each in metadata.requires(family) or ()):
                importlib.import_module(family)


def _maker(game: str) -> Callable[..., Any]:
    """For `module:factory`, a Gymnasium id, or `module:ID` where importing the module registers the id."""
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    module, _, name = game.rpartition(":")
    if (function := given(game)) is not None:
        return function
    if not module and name not in gymnasium.registry:
        _register_installed(name)
        if name not in gymnasium.registry:
            raise unknown_game(game)
    with blaming(game):
        own = imported(module) if module else None
        if name not in gymnasium.registry:
            return getattr(own, name)
        registered = gymnasium.spec(name)  # the registration travels too, as workers have not run it
        entry = registered.entry_point
        creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
        return partial(gymnasium.make, replace(registered, entry_point=creator), disable_env_checker=True)
