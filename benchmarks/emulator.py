"""The limit that the emulator sets, and how near an actor comes to it."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from actors.atari import AtariTask
from apexq.environments.tasks import make_task
from apexq_core.config import FRAME_SKIP, EnvConfig
from benchmarks.timing import Stopwatch, per_second

GAMES = 8


def frames_per_second(cores: int) -> float:
    """Pong under random actions with no network: one process on each core, all timed at once."""
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(cores, context) as pool:
        return sum(pool.map(_one_core, [manager.Barrier(cores)] * cores))


def _one_core(barrier: Any) -> float:
    games, rng = AtariTask(EnvConfig()).make(GAMES, 1, 108_000), np.random.default_rng(0)
    games.reset(np.arange(GAMES, dtype=np.int32))

    def step() -> int:
        games.send(rng.integers(len(games.action_names), size=GAMES))
        games.recv()
        return GAMES * FRAME_SKIP

    barrier.wait()
    return per_second(step)


def actor_share(game: str, seconds: float = 5) -> float:
    """The share of a default CPU actor's processor time that goes to the emulator and the network."""
    import apexq
    from actors.actor import Actor
    from apexq_core.device import torch_threads
    from apexq_core.messages import Version, Weights

    config = apexq.config(game, {"learner.device": "cpu"})
    timed = Stopwatch(time.thread_time)
    with torch_threads(1):
        actor = Actor(config, make_task(config), index=0)
        actor.load(Weights(Version(0, 1), actor.online.arrays()))
        for name in ("inputs", "prepared", "estimates"):
            setattr(actor.online, name, timed(getattr(actor.online, name)))
        process, thread = time.process_time(), time.thread_time()
        while time.process_time() < process + seconds:
            actor.step()
    own = time.thread_time() - thread  # the emulator has the process's only other busy thread
    return 1 - (own - timed.seconds) / (time.process_time() - process)
