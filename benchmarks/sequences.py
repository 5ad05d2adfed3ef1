"""A recurrent learner's updates against the cost of its network alone, and its replay's bytes."""

import time
from collections.abc import Mapping
from typing import Any

import torch

import apexq
from apexq.environments.tasks import make_task
from apexq.settings.machine import keep_freed_memory
from apexq_core.device import torch_threads
from benchmarks import replay, runs
from learner.q_learning.sequences import SequenceLearner, SequenceUpdate


def update_share(game: str, changes: Mapping[str, Any], updates: int) -> runs.Result:
    """On one core, by processor time. An update includes sampling, decoding and its priorities' return.

    The limit is both networks' passes and the gradient, on inputs that are ready.
    """
    small = {"learner.device": "cpu", "replay.capacity": 40_000, "replay.warmup": 20_000, "actors.envs": 4}
    config = apexq.config(game, small | dict(changes), preset="r2d2")
    keep_freed_memory()
    server = replay.filled(config, replay.random_play(config, 10_000), 30_000)
    whole = network = 0.0
    with torch_threads(1):
        learner = SequenceLearner(config, make_task(config).spec)
        rule = learner._rule
        assert isinstance(rule, SequenceUpdate)
        while not learner.updates:
            learner.train(learner.prepare(server.exchange(learner.request())))
        first = learner.updates
        while (before := learner.updates) < first + updates:
            start = time.process_time()
            learner.train(learner.prepare(server.exchange(learner.request())))
            whole, x = whole + time.process_time() - start, rule.inputs()
            start = time.process_time()
            for _ in range(learner.updates - before):
                torch.autograd.grad(rule.estimates(rule.online, x).sum(), rule.descent.parameters)
                rule.estimates(rule.target, x)
            network += time.process_time() - start
    return {
        "updates_per_second": (learner.updates - first) / whole,
        "limit": (learner.updates - first) / network,
        "bytes_per_transition": server.stats().nbytes / server.stats().size,
    }
