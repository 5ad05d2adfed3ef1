"""Recurrent agents: stored memories, burn-in, priorities, and playing."""

import numpy as np
import pytest
import torch

import apexq
from apexq.environments.tasks import make_task
from apexq.runtime.serial import SerialSystem
from apexq.storage.run_folder import RunFolder
from apexq_core.maths.returns import n_steps_within
from apexq_core.messages import Request
from apexq_core.sequences import Sequences
from tests.support import envs
from tests.support.runs import QUICK, onnx_model, train

DELAYED = "tests.support.envs:Delayed"
SMALL = QUICK | {"network.hidden": 12, "actors.envs": 3, "actors.chunk_length": 20, "replay.warmup": 400}
SMALL |= {"learner.sequence": 8, "learner.burn_in": 6, "learner.batch_size": 48, "learner.lr": 1e-20}
SMALL |= {"learner.prefetch_samples": 96, "network.centre_input": False, "learner.precision": "float32"}
slow = pytest.mark.slow


def test_priorities_mix_the_largest_and_the_mean_error_of_the_steps_that_were_played():
    each = Sequences(4, 0, 8, 8, 1, peak_share=0.9)
    assert each.priorities(np.array([1, -4, 1, 99]), np.array([1, 1, 1, 0])) == pytest.approx(3.6 + 0.2)


def test_returns_stop_at_the_end_of_an_episode_and_of_the_sequence():
    acted = np.array([[1, 1, 0, 1, 1, 1]], bool).T
    returns = n_steps_within(np.full((6, 1), 8.0), np.array([[0.5, 0, 0, 0.5, 0.5, 0.5]]).T, acted, 0.5, 2)
    found = [each[acted].tolist() for each in returns]
    assert found == [[12, 8, 12, 12, 8], [0, 0, 0.25, 0.25, 0.5], [2, 1, 2, 2, 1]]


def recorded(game, changes):
    """A system whose weights stand still, and its actor's estimates by the id of each row."""
    config = apexq.config(game, SMALL | changes, preset="r2d2")
    system, seen = SerialSystem(config, make_task(config)), []
    behaviour = next(system.actors[0]._groups).behaviour
    priorities = behaviour.priorities

    def noting(steps, *others):
        seen.extend(steps["online"].swapaxes(0, 1)[steps["acted"].any(axis=0)])
        return priorities(steps, *others)

    behaviour.priorities, system._train = noting, lambda: None
    while not system.replay.pacer.may_sample():
        system.advance()
    return system, np.concatenate(seen)


@pytest.mark.parametrize(
    ("game", "changes"),
    [
        (DELAYED, {}),
        ("tests.support.envs:Masked", {"learner.decode": "sampling", "learner.burn_in": 0}),
        ("breakout", {"network.channels": [4, 4, 4], "env.stack": 2, "learner.decode": "sampling"}),
    ],
)
def test_a_sampled_sequence_gives_the_values_and_priorities_that_the_actor_saw(game, changes):
    system, seen = recorded(game, changes)
    learner, before = system.learner, system.replay.cut().td_error.ravel()
    work = learner.prepare(system.replay.exchange(Request(None, 0, 0, [])))
    learner.train(work)
    rule, burn_in = learner._rule, changes.get("learner.burn_in", 6)
    replayed = rule.estimates(rule.online, rule.inputs()).detach().view(9, 6, -1)[:-1].swapaxes(0, 1)
    ids, rows = (each[1::2, burn_in:] for each in (work.batches.ids, work.batches.rows))
    np.testing.assert_allclose(replayed[rows["span"] > 0], seen[ids[rows["span"] > 0]], atol=1e-5)
    assert np.ptp(seen[:, 0]) > 1e-3
    # The actor's returns can reach past a sequence, so only those that end their chunk are the same.
    (priorities,) = learner.take_priorities()
    last = priorities.ids % 20 >= 12
    assert last.any()
    np.testing.assert_allclose(priorities.td_error[last], before[priorities.ids[last]], rtol=1e-2, atol=1e-3)


def test_burn_in_renews_a_stale_memory_without_a_gradient_and_no_memory_crosses_an_episode():
    system, _ = recorded(DELAYED, {})
    rule = system.learner._rule
    system.learner.train(system.learner.prepare(system.replay.exchange(Request(None, 0, 0, []))))
    outcomes, burned, places = rule.more
    outcomes[..., 2], burned[:], burned[0] = 1, 1, 0
    outcomes[9, 1, 2] = 0  # the fifth step that is trained on begins an episode
    x = rule.inputs().requires_grad_()
    usual = rule.estimates(rule.online, x).view(9, 6, -1)
    usual.sum().backward()
    assert not x.grad[: 6 * 6].any() and x.grad[6 * 6 :].any()
    torch.testing.assert_close(usual[4, 1], rule.online.estimates(rule.online.at_start(x[61:62]), [])[0])

    rule._frames[places] = torch.full((2,), 0.5).view(torch.uint8)
    moved = (rule.estimates(rule.online, x).view(9, 6, -1) - usual).abs().amax(dim=2)
    assert moved[0, 0] > moved[0, 1:].max() and moved[3, 1] > 0 and not moved[4:, 1].any()


@pytest.fixture(scope="module")
def delayed(tmp_path_factory):
    path = tmp_path_factory.mktemp("delayed")
    apexq.train(DELAYED, QUICK | {"stop.frames": 20_000}, preset="r2d2", out=path, quiet=True)
    return path


@slow
def test_r2d2_remembers_for_twelve_steps_where_the_default_guesses(delayed, tmp_path):
    apexq.train(DELAYED, QUICK | {"stop.frames": 20_000}, out=tmp_path, quiet=True)
    assert (
        apexq.evaluate(delayed, episodes=100)["mean"]
        == 1
        > 0.7
        > apexq.evaluate(tmp_path, episodes=100)["mean"]
    )
    assert apexq.video(delayed, tmp_path / "game.gif")["score"] == 1


@slow
def test_r2d2_balances_a_pole_without_its_velocities(tmp_path):
    changes = QUICK | {"stop.score": 150, "eval.every_frames": 5000, "stop.frames": 100_000}
    summary = apexq.train(envs.blind_cartpole, changes, preset="r2d2", out=tmp_path, quiet=True)
    assert summary["stopped_by"] == "score"


@slow
def test_a_loaded_policy_and_its_export_carry_the_memory(delayed, tmp_path):
    policy, model, env = apexq.load_policy(delayed), onnx_model(delayed, tmp_path), envs.Delayed()
    for seed in range(6):
        policy.reset()
        observation, memory, action, reward, over = (
            env.reset(seed=seed)[0],
            np.zeros((1, 128), "f"),
            -1,
            0,
            False,
        )
        while not over:
            past = {"memory": memory, "last_action": [action], "last_reward": np.float32([reward])}
            q, memory = model.run(None, {"observations": observation[None]} | past)
            np.testing.assert_allclose(q[0], policy.q_values(observation, reward=reward), atol=1e-4)
            observation, reward, over, *_ = env.step(action := policy(observation, reward=reward))
        assert reward == 1
    policy.reset()
    first = policy.q_values(batch := np.float32([[1, 0], [1, 0]]))
    policy(batch)
    policy.reset([1])
    assert (policy.q_values(batch) == first).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("r2d2", {}),
        ("btr", {}),
        ("rainbow", {"network.recurrent": True, "network.layer_norm": True, "learner.lr": 5e-3}),
        ("fast", {"network.recurrent": True, "network.quantiles": 4, "learner.munchausen": 0.5}),
        ("fast", {"network.quantiles": 4, "learner.munchausen": 0.5, "learner.td_lambda": 0.5}),
        *(pytest.param(preset, {"runtime": "ray"}, marks=slow) for preset in ("r2d2", "btr")),
    ],
    ids=str,
)
def test_each_learns_and_resumes_with_its_replay(preset, changes, tmp_path):
    first = train("Sign", tmp_path, changes | {"stop.frames": 1500}, preset)
    then = apexq.resume(tmp_path, {"stop.frames": first["frames"] + 1500, "runtime": "serial"}, quiet=True)
    assert then["replay_size"] > first["replay_size"] + 1000 and then["eval_score"] == 10
    assert "refills" not in (RunFolder(tmp_path).path / "run.log").read_text()
