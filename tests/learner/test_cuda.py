"""The CUDA path against the float32 CPU path, on real Breakout frames and the Nature dueling network."""

import numpy as np
import pytest
import torch

from actors.actor import Actor
from actors.atari import AtariTask
from apexq.settings import values as settings
from apexq.settings.machine import this_machine
from learner.learner import make_learner
from learner.q_learning.feed import Feed
from learner.q_learning.learner import QLearner
from tests.support.roles import random_weights, recorded_replies, rollouts, transitions
from tests.support.toys import ALL_SWITCHES, ScriptedTask, on_policy, tiny

pytestmark = pytest.mark.gpu

NATURE = {
    "env.id": "breakout",
    "network.centre_input": True,
    "network.input_scale": 16,
    "network.layer_norm": True,
    "actors.chunk_length": 16,
    "replay.capacity": 2000,
    "replay.warmup": 1000,
    "replay.ratio": 8,
    "learner.batch_size": 128,
    "learner.prefetch_samples": 256,
    "learner.target_period": 4,
    "learner.lr": 1e-4,
    "learner.optimizer_eps": 1e-5,
}


@pytest.fixture(scope="module")
def recording():
    config = settings.validate(NATURE | {"learner.device": "cuda"})
    task = AtariTask(config.env)
    return task.spec, recorded_replies(config, task, batches=10)


def train(recording, overrides):
    """The TD errors of every batch, and how far the weights moved."""
    spec, replies = recording
    config = settings.validate(NATURE | overrides)
    feed, learner = Feed(config, spec), QLearner(config, spec)
    before = learner.online_weights().arrays
    for reply in replies:
        learner.train(feed.prepare(reply))
    moved = change(before, learner.online_weights().arrays)
    return np.concatenate([each.td_error for each in learner.take_priorities()]), moved


def change(before, after):
    return np.concatenate([(after[name] - before[name]).ravel() for name in after if "centre" not in name])


def distance(found, reference):
    return np.linalg.norm(found - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_captured_mixed_precision_updates_agree_with_float32_on_the_cpu(recording, optimizer):
    cpu = train(recording, {"learner.optimizer": optimizer, "learner.precision": "float32"})
    cuda = train(recording, {"learner.optimizer": optimizer, "learner.device": "cuda"})
    td_errors, weights = map(distance, cuda, cpu)
    print(f"{optimizer}: TD errors differ by {td_errors:.2%}, the change of weights by {weights:.2%}")
    assert td_errors < 0.05
    assert weights < 0.15


def test_a_captured_update_with_every_switch_is_the_eager_one(recording):
    """Noise differs between the devices, so both run on the GPU."""
    changes = ALL_SWITCHES | {"learner.device": "cuda", "learner.optimizer": "adam"}
    captured, eager = (train(recording, changes | {"learner.cuda_graph": graph}) for graph in (True, False))
    assert max(map(distance, captured, eager)) < 0.05


def test_captured_distributional_updates_with_a_soft_target_agree_with_the_cpu(recording):
    changes = ALL_SWITCHES | {"network.noisy": False, "learner.precision": "float32"}
    cuda, cpu = (train(recording, changes | {"learner.device": device}) for device in ("cuda", "cpu"))
    errors, weights = map(distance, cuda, cpu)
    assert errors < 0.05 and weights < 0.15


@pytest.mark.parametrize(
    ("algorithm", "objective"), [("ppo", "clip"), ("ppo", "kl_penalty"), ("trpo", "clip")]
)
def test_captured_policy_updates_agree_with_the_cpu(algorithm, objective):
    task, changes, moved = ScriptedTask([1, 0, -1, 0, 1]), {"ppo.objective": objective}, []
    work = rollouts(on_policy(algorithm, changes), task, 2)
    for device in ("cuda", "cpu"):
        learner = make_learner(on_policy(algorithm, changes | {"learner.device": device}), task.spec)
        before = learner.online_weights().arrays
        for each in work:
            learner.train(each)
        moved.append(change(before, learner.online_weights().arrays))
    assert distance(*moved) < 0.15


def test_a_captured_update_goes_on_from_a_cpu_checkpoint(recording):
    spec, replies = recording
    learners = []
    for device in ("cpu", "cuda"):
        config = settings.validate(NATURE | {"learner.device": device, "learner.precision": "float32"})
        learners.append((Feed(config, spec), QLearner(config, spec)))
    (_, cpu), (_, cuda) = learners
    for reply in replies:
        cuda.load(cpu.state())
        for feed, learner in learners:
            learner.train(feed.prepare(reply))
    cuda.state()  # waits for the last work
    assert distance(cuda.take_priorities()[-1].td_error, cpu.take_priorities()[-1].td_error) < 0.02


def test_a_cuda_actor_computes_its_priorities_from_the_stacks_that_it_sends():
    config = tiny({"actors.device": "cuda", "actors.envs": 5, "actors.target_pass": False})
    task = ScriptedTask([1, 0, -1, 0, 1, 1], [1, 1], truncate=True)
    actor = Actor(config, task, index=0)
    actor.load(random_weights(config, task))
    found = transitions(actor, config, steps=80)
    assert len(found) > 100
    for row, td_error, *states in found:
        q, next_q = actor.online(torch.tensor(np.stack(states)).cuda()).tolist()
        assert td_error == pytest.approx(
            row["reward"] + row["discount"] * max(next_q) - q[row["action"]], abs=1e-3
        )


def test_the_gpu_is_found_without_torch():
    assert this_machine().gpu_bytes == torch.cuda.get_device_properties(0).total_memory
