"""From a config to its task, and what must be known of a game before it is played."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from apexq.environments.names import unknown_game
from apexq.environments.role_imports import claim_role_packages
from apexq.environments.user_code import blaming, factory, imported
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.task import ATARI_FRAME_SHAPE, ATARI_STACK, HALVED_FRAME_SHAPE, Spec, Task

TRIAL_STEPS, TRIAL_SECONDS = 30, 0.2  # of each play before a run


class Facts(NamedTuple):
    kind: str = "image"
    nbytes: int = math.prod(ATARI_FRAME_SHAPE)  # of a frame
    stack: int = ATARI_STACK
    slowest_seconds: float = 0.0  # of its calls


class _Tried(NamedTuple):
    factory: Callable[..., Any]
    spec: Spec
    reusable: bool
    slowest_seconds: float


def facts(config: Config) -> Facts:
    """Only a game that is not Atari is started to find out."""
    if config.env.atari:
        return Facts(nbytes=math.prod(HALVED_FRAME_SHAPE)) if config.halved else Facts()
    tried = _tried(config.env.id, Path.cwd())
    return Facts(tried.spec.state.kind, math.prod(tried.spec.frame_shape), 1, tried.slowest_seconds)


def idle_keys(config: Config) -> dict[str, str]:
    """The keys that do not apply to what the game shows, each with the key that is the reason."""
    kind = facts(config).kind
    idle = dict.fromkeys([] if kind == "image" else ["network.torso", "network.channels"], "env.id")
    if kind == "discrete" or (kind == "image" and config.network.encoder):
        idle["network.centre_input"] = "env.id" if kind == "discrete" else "network.encoder"
    return idle


def make_task(config: Config) -> Task:
    claim_role_packages()
    from actors.atari import AtariTask
    from actors.gym import GymTask

    encoder = factory("network.encoder", config.network.encoder)
    objective = factory("learner.objective", config.learner.objective)
    if config.env.atari:
        return AtariTask(config.env, encoder, objective, config.halved)
    tried = _tried(config.env.id, Path.cwd())
    spec = replace(tried.spec, encoder=encoder, objective=objective)
    return GymTask(tried.factory, spec, config.recovery.retries, tried.reusable)


@cache
def _tried(game: str, folder: Path) -> _Tried:
    """Raises InputError for whatever would fail in the roles, or teach them nothing."""
    claim_role_packages()
    import gymnasium

    from actors.gym_contract import spec_of

    make = _maker(game)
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

        reusable, seconds = _played(stack.enter_context(closing(GymTask(another, spec, retries=2))))
    return _Tried(make, spec, reusable, max(making_seconds, seconds))


def _played(task: Task) -> tuple[bool, float]:
    """Whether a seed gives the same play a second time, and the seconds of the slowest call."""
    games, plays, slowest = task.make(1, 1, TRIAL_STEPS), [], 0.0
    for _ in range(2):
        play: list[tuple[bytes, float]] = []
        start = latest = time.monotonic()
        while len(play) < 2 or (len(play) < TRIAL_STEPS and latest - start < TRIAL_SECONDS):
            games.send(np.zeros(1, int))
            seen = games.recv() if play else games.reset(np.zeros(1, np.int32))
            play.append((seen.frame.tobytes(), seen.reward.item()))
            slowest, latest = max(slowest, time.monotonic() - latest), time.monotonic()
        plays.append(play)
    return all(one == other for one, other in zip(*plays, strict=False)), slowest


def _maker(game: str) -> Callable[..., Any]:
    """For `module:factory`, a Gymnasium id, or `module:ID` where importing the module registers the id."""
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    module, _, name = game.rpartition(":")
    if not module and name not in gymnasium.registry:
        raise unknown_game(game)
    with blaming(game):
        own = imported(module) if module else None
        if name not in gymnasium.registry:
            return getattr(own, name)
        registered = gymnasium.spec(name)  # the registration travels too, as workers have not run it
        entry = registered.entry_point
        creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
        return partial(gymnasium.make, replace(registered, entry_point=creator), disable_env_checker=True)
