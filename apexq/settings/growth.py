"""What follows a live run's number of actors, so that no size leaves too many steps unsent."""

import math
from typing import cast

from apexq.settings.machine import Machine
from apexq.settings.sizing import RULES, UNSENT_SHARE, envs_that_fit
from apexq_core.config import Config

INSERTS_IN_FLIGHT = 2


def rescaled(config: Config, count: int, machine: Machine) -> Config:
    """A live run with that many actors, and its environments shared out anew.

    Such a change restarts every actor, so outside a rollout it is to a power of two, and thus rare.
    """
    config = config.with_actors(count)
    envs, wanted = config.actors.envs, cast(int, RULES["actors.envs"](config, machine))
    if config.method.on_policy:
        envs = wanted
    elif envs > max(1, envs_that_fit(config)) or 2 * envs <= min(wanted, 16):
        envs = 2 ** int(math.log2(wanted))
    return config.model_copy(update={"actors": config.actors.model_copy(update={"envs": envs})})


def unsent_share(config: Config, in_flight: int = 0) -> float:
    """Of the capacity, while every actor waits for the replay with one call, and with that many more."""
    actors, phases = config.actors, config.flush_phases
    steps = actors.chunk_length * (in_flight + 1 + (phases - 1) / 2) / phases + config.lookahead
    return actors.count * actors.envs * steps / config.replay.capacity


def inserts_in_flight(config: Config) -> int:
    """The calls that an actor may leave unanswered and play on. On policy, the answer is its leave to play.

    A few actors send small parts of their environments, which hardly add to what is unsent.
    """
    if config.method.on_policy:
        return 0
    fitting = (n for n in range(INSERTS_IN_FLIGHT + 1) if unsent_share(config, n) <= UNSENT_SHARE)
    return INSERTS_IN_FLIGHT if config.actors.count <= 8 else max(fitting, default=0)
