"""The replay server and the learner's feed, on real frames."""

from dataclasses import replace
from itertools import cycle
from typing import Any, cast

import numpy as np

import apexq
from actors.actor import Actor
from apexq.environments.tasks import make_task
from apexq.settings.machine import keep_freed_memory
from apexq_core.chunk import Chunks
from apexq_core.config import Config
from apexq_core.device import torch_threads
from apexq_core.messages import Priorities, ReplayStats, Request, Version, Weights
from benchmarks.timing import per_second
from learner.q_learning.feed import Feed
from learner.q_learning.learner import QLearner
from replay_server.role import make_server
from replay_server.server import ReplayServer

TEN_GAMES = (
    "pong",
    "breakout",
    "space_invaders",
    "seaquest",
    "qbert",
    "ms_pacman",
    "enduro",
    "beam_rider",
    "riverraid",
    "zaxxon",
)
ON_CPU = {"learner.device": "cpu", "actors.count": 1, "replay.ratio": None, "learner.batch_size": 512}


def random_play(config: Config, env_steps: int) -> list[Chunks]:
    with torch_threads(1):
        actor = Actor(config, make_task(config), index=0)
        actor.load(Weights(Version(0, 0), actor.online.arrays()))
        return [chunks for _ in range(env_steps // config.actors.envs) if (chunks := actor.step())]


def filled(config: Config, recording: list[Chunks], transitions: int) -> ReplayServer:
    server = cast(ReplayServer, make_server(config, 0, ReplayStats()))
    for chunks in cycle(recording):
        if server.stats().inserted >= transitions:
            break
        server.insert(chunks)
    return server


def bytes_per_transition(game: str, env_steps: int = 20_000, games: int = 8) -> float:
    """With the default preset's chunks, under random play."""
    config = apexq.config(game, ON_CPU | {"actors.envs": games})
    server = ReplayServer(config)
    for chunks in random_play(config, env_steps):
        server.insert(chunks)
    return server.stats().nbytes / server.stats().size


def server_rate(capacity: int, prefetch_samples: int = 16_384) -> dict[str, Any]:
    """Samples drawn and re-prioritized a second by a full replay of Space Invaders, and its memory."""
    changes = {"replay.capacity": capacity, "learner.prefetch_samples": prefetch_samples}
    config = apexq.config(
        "space_invaders", ON_CPU | changes | {"learner.decode": "sampling", "learner.n_step": 3}
    )
    recording, rng = random_play(config, 10_000), np.random.default_rng(0)
    server = filled(config, recording, capacity)
    request = Request(None, 0, 0, [])

    def exchange() -> int:
        nonlocal request
        reply = server.exchange(request)
        request = Request(reply.epoch, reply.first + len(reply.blocks), 0, [])
        if reply.batches is None:
            return 0
        ids = reply.batches.ids
        request = replace(
            request, priorities=[Priorities(reply.epoch, ids, rng.random(ids.shape, np.float32))]
        )
        return ids.size

    while not exchange():
        pass
    size = server.stats().size
    return {
        "samples_per_second": per_second(exchange),
        "bytes_per_transition": server.stats().nbytes / size,
    }


def decode_rate() -> float:
    """Transitions a second that the learner's second thread decodes on arrival."""
    config = apexq.config("space_invaders", ON_CPU | {"replay.capacity": 100_000, "learner.n_step": 3})
    keep_freed_memory()
    server = filled(config, random_play(config, 10_000), 4000)
    reply, feed = server.exchange(Request(None, 0, 0, [])), Feed(config, make_task(config).spec)
    return per_second(lambda: server.inserted * bool(feed.prepare(reply)))


def delivery_rate(batch_size: int, capacity: int = 100_000) -> float:
    """Samples a second that reach the network as its input, with a new transition for every eight."""
    changes = {"replay.capacity": capacity, "learner.n_step": 3, "learner.batch_size": batch_size}
    config = apexq.config("space_invaders", ON_CPU | changes)
    recording, spec = random_play(config, 10_000), make_task(config).spec
    keep_freed_memory()
    server, arrivals = filled(config, recording, capacity), cycle(recording)
    with torch_threads(1):
        feed, learner = Feed(config, spec), QLearner(config, spec)
        learner._update()  # leaves results for the updates that follow, which only gather
        learner._update = learner._rule.inputs  # type: ignore[assignment]

        def deliver() -> int:
            before = learner.updates
            if (server.stats().inserted - capacity) * 8 < before * batch_size:
                server.insert(next(arrivals))
            request = feed.request(learner.updates, learner.take_priorities())
            learner.train(feed.prepare(server.exchange(request)))
            return (learner.updates - before) * config.learner.batch_size

        while not deliver():
            pass
        return per_second(deliver)
