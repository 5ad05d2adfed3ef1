"""The CUDA path against the float32 CPU path, on real Breakout frames and the Nature dueling network."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import apexq
from actors.actor import Actor
from actors.evaluator import Evaluator
from apexq.environments.tasks import make_task
from apexq.runtime.serial import SerialSystem
from apexq.settings import values as settings
from apexq.settings.gpu import probe
from apexq.settings.resolve import PRESETS
from apexq_core.device import captured as capture
from apexq_core.device import host_buffer
from examples import munchausen
from learner.learner import make_learner
from learner.q_learning.feed import Feed
from learner.q_learning.learner import QLearner
from tests.support.roles import random_weights, recorded_replies, rollouts, transitions
from tests.support.toys import ALL_SWITCHES, ScriptedTask, on_policy, tiny

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

REAL = torch.cuda.is_available()  # the stand-in gets a narrow network: a CPU may have to emulate bfloat16
NATURE = {
    "network.channels": [32, 64, 64] if REAL else [4, 8, 8],
    "network.hidden": 512 if REAL else 32,
    "env.id": "breakout",
    "network.centre_input": True,
    "network.input_scale": 16,
    "network.layer_norm": True,
    "actors.chunk_length": 16,
    "replay.capacity": 2000,
    "replay.warmup": 1000,
    "replay.ratio": 8,
    "learner.batch_size": 128 if REAL else 32,
    "learner.prefetch_samples": 256 if REAL else 64,
    "learner.target_period": 4,
    "learner.lr": 1e-4,
    "learner.optimizer_eps": 1e-5,
}


@pytest.fixture(scope="module")
def recording():
    config = settings.validate(NATURE)
    task = make_task(config)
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


@pytest.mark.skipif(not REAL, reason="needs CUDA's own driver")
def test_the_gpu_is_found_without_torch():
    assert 0 < probe().free_bytes <= probe().total_bytes == torch.cuda.get_device_properties(0).total_memory


def on_cuda(game, preset, graph):
    changes = {
        "runtime": "serial",
        "actors.envs": 2,
        "actors.chunk_length": 8,
        "learner.batch_size": 8,
        "network.hidden": 8,
    }
    changes |= {
        "learner.device": "cuda",
        "actors.device": "cuda",
        "actors.count": 1,
        "learner.cuda_graph": graph,
    }
    changes |= {"network.channels": [4, 4, 4]} if game == "pong" else {}
    of_replays = {"replay.capacity": 128, "replay.warmup": 16, "replay.ratio": 2, "learner.target_period": 2}
    changes |= (
        {"rollout.env_steps": 16}
        if preset in ("ppo", "trpo")
        else of_replays | {"learner.prefetch_samples": 16}
    )
    if preset == "own":
        preset, changes = "fast", changes | {"learner.n_step": 3, "learner.loss": "huber"}
    return apexq.config(game, changes, preset=preset)


def whole_system(config, task):
    """Plays, trains, goes on in a new system from the learner's state, and evaluates."""
    state = None
    for _ in range(2):
        system, steps = SerialSystem(config, task), []
        start = system.learner._networks["online"].arrays()
        if state is not None:
            system.learner.load(state)
        while system.advance().env_steps < 40:
            pass
        state = system.learner.state()
    system._evaluator.watch = steps.append
    for episodes in (3, 3):
        system.evaluate(system.policy(), episodes)
        while system._evaluator.step() is None:
            pass
    return change(start, system.learner._networks["online"].arrays()), np.array([step.q for step in steps])


@pytest.mark.parametrize(
    ("game", "preset"),
    [
        *(("pong", preset) for preset in (*PRESETS, "own")),
        ("CartPole-v1", "fast"),
        ("Taxi-v4", "r2d2"),
        ("CartPole-v1", "rainbow"),
        ("FrozenLake-v1", "ppo"),
    ],
)
def test_every_presets_roles_give_the_same_captured_as_eager(game, preset):
    results = []
    for graph in (True, False):
        config = on_cuda(game, preset, graph)
        task = (
            ScriptedTask([1, 0, -1], [0, 1] * 4, [1] * 5, truncate=True)
            if game == "pong"
            else make_task(config)
        )
        if preset == "own":
            task.spec = replace(task.spec, objective=munchausen.loss)
        results.append(whole_system(config, task))
    (moved, values), (eager_moved, eager_values) = results
    limit = 0.3 if REAL else 1e-6  # on a GPU, one rounding can change an action, and so all that follows
    assert distance(moved, eager_moved) < limit and distance(values[:3], eager_values[:3]) < limit
    assert REAL or np.array_equal(values, eager_values)


@pytest.mark.parametrize(("graph", "count"), [(True, 2 + 1), (False, 0)])
def test_graphs_are_captured_once_if_at_all_and_none_is_left_to_the_collector(graph, count, monkeypatch):
    graphs = []
    monkeypatch.setattr(
        "actors.policy.captured", lambda function: graphs.append(capture(function)) or graphs[-1]
    )
    config, task = tiny({"actors.device": "cuda", "learner.cuda_graph": graph}), ScriptedTask([0], [0] * 3)
    actor, evaluator = Actor(config, task, index=0), Evaluator(config, task)
    for _ in range(40):
        evaluator.start(random_weights(config, task).arrays, episodes=2)
        while evaluator.step() is None:
            pass
    assert len(graphs) == count
    policy = weakref.ref(next(actor._groups).behaviour._policy)
    gc.disable()
    try:
        del actor
        assert policy() is None
    finally:
        gc.enable()


@pytest.mark.skipif(REAL, reason="checks the stand-in")
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda x: x + torch.ones(2), "mixes cuda and cpu"),
        (lambda x: x.numpy(), "can't convert"),
        (lambda x: capture(x.sum().item), "during a capture"),
        (
            lambda x: (
                x.copy_(host := host_buffer((2,), x.dtype, "cuda").zero_(), non_blocking=True),
                host.add_(1),
                x.tolist(),
            ),
            "changed before its copy",
        ),
    ],
)
def test_the_stand_in_objects_where_cuda_would(mistake, cause):
    with pytest.raises(RuntimeError, match=cause):
        mistake(torch.ones(2, device="cuda"))
