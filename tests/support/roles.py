"""Roles driven by hand."""

import numpy as np

from actors.actor import Actor
from apexq.runtime.serial import SerialSystem
from apexq_core.chunk import Codec, Layout
from apexq_core.messages import Version, Weights
from apexq_core.networks.build import make_network
from learner.q_learning.feed import Feed
from tests.support.toys import SHAPE, ScriptedTask, tiny


def random_weights(config, task, update=1):
    return Weights(Version(0, update), make_network(config, task.spec).arrays())


def transitions(actor, config, steps):
    """Play, and decode each chunk alone into (row, first priority, state, next state)."""
    layout, found = Layout.of(config, stack=4), []
    for chunks in filter(None, (actor.step() for _ in range(steps))):
        for block, rows, td_error in zip(chunks.blocks.split(), chunks.rows, chunks.td_error, strict=True):
            frames = np.zeros((layout.frames + 1, *SHAPE), np.uint8)  # index -1 is the padding
            Codec().decode(block, frames[:-1])
            stacks = frames[layout.stacks(np.arange(layout.length), rows)]
            found += [(rows[at], td_error[at], *stacks[at]) for at in np.flatnonzero(rows["span"])]
    return found


def play(overrides, task, steps):
    config = tiny({"actors.envs": 1} | overrides)
    actor = Actor(config, task, index=0)
    actor.load(random_weights(config, task), random_weights(config, task))
    return actor, transitions(actor, config, steps)


TASK = ScriptedTask([1, 0, -1, 0, 0, 1, 1])


def recorded_replies(config, task, batches):
    """The replies that a real run's learner got, up to that many batches."""
    system, replies = SerialSystem(config, task), []
    exchange = system.replay.exchange
    system.replay.exchange = lambda request: replies.append(exchange(request)) or replies[-1]
    while system.learner.updates < batches:
        system.advance()
    return replies


def fixed_work(overrides, batches):
    """Work of one batch each, which carries its own frames."""
    config = tiny({"learner.decode": "sampling", "learner.prefetch_samples": 1} | overrides)
    feed = Feed(config, TASK.spec)
    work = [feed.prepare(reply) for reply in recorded_replies(config, TASK, batches)]
    return config, [each for each in work if each.batches is not None]


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def rollouts(config, task, count):
    """The work that a real run's learner got."""
    system, found = SerialSystem(config, task), []
    train = system.learner.train
    system.learner.train = lambda work: (work and found.append(work), train(work))
    while len(found) < count:
        system.advance()
    return found
