"""The maths of PPO and TRPO: by hand, and beside Stable-Baselines3."""

import copy
import math

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger

import apexq
from actors.exploration import sampled
from apexq.environments.tasks import make_task
from apexq_core.config import TRPOConfig
from apexq_core.maths.returns import advantages
from learner.learner import make_learner
from learner.policy_gradient import trpo
from learner.policy_gradient.maths import Samples, adapted_penalty, clipped_gain, explained_variance, kl
from tests.support.roles import TASK, rollouts, same
from tests.support.toys import ScriptedTask, on_policy


@pytest.mark.parametrize(
    ("gae_lambda", "truncated", "expected"),
    [
        (0, False, [1, 2, -1, 0, -4]),  # the TD errors
        (0.5, False, [1.4375, 1.75, -1, 0, -4]),
        (1, False, [1.75, 1.5, -1, 0, -4]),  # the returns 2.75, 3.5 and 3, less the values
        (1, True, [2.75, 3.5, 3, 0, -4]),  # the last state is worth 8
    ],
)
def test_gae_by_hand(gae_lambda, truncated, expected):
    """An episode of three steps, its last state, and a step of the next episode."""
    reward, discount = np.array([[1, 2, 3, 99, 5], [0.5, 0.5, 0.5 * truncated, 0.5, 0.5]])[..., None]
    value, acted = np.array([1, 2, 4, 8, 16, 14])[:, None], np.array([1, 1, 1, 0, 1], bool)[:, None]
    assert advantages(reward, discount, value, acted, gae_lambda).ravel().tolist() == expected


def test_the_clipped_objective_gains_nothing_beyond_the_clip_but_keeps_every_loss():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.125], requires_grad=True)
    gain = clipped_gain(ratio, torch.tensor([2.0, -2, 2, -2, 2]), clip=0.25)
    assert gain.tolist() == [2.5, -3, 1, -1.5, 2.25]
    assert torch.autograd.grad(gain.sum(), ratio)[0].tolist() == [0, -2, 2, 0, 2]


KL = 0.5 * math.log(0.5 / 0.75) + 0.5 * math.log(0.5 / 0.25)
ENTROPY = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
VALUE_ERROR = (1 + 9) / 2


@pytest.mark.parametrize(
    ("algorithm", "objective", "expected"),
    [
        ("ppo", "clip", 0.5 * VALUE_ERROR - 0.01 * ENTROPY - 0.5**0.5 * (1.1 - 2 * 0.9) / 2),
        ("ppo", "kl_penalty", 0.5 * VALUE_ERROR - 0.01 * ENTROPY - 0.5**0.5 * (1.5 - 2 * 0.5) / 2 + 4 * KL),
        ("trpo", "clip", VALUE_ERROR),
    ],
)
def test_each_loss_by_hand(algorithm, objective, expected):
    """The policy has moved from (½, ½) to (¾, ¼), and values are 0. Advantages normalise to ±√½."""
    config = on_policy(algorithm, {"ppo.objective": objective})
    learner = make_learner(config, spec := type(TASK.spec)(TASK.spec.frame_shape, stack=4, actions=2))
    network, rule = learner._network, learner._rule
    for parameter in network.parameters():
        parameter.data.zero_()
    network.policy.advantage.bias.data[0] = math.log(3)
    rule.penalty.fill_(4)
    valid, advantage, returns, weight = torch.tensor([[1.0, 1, 0], [7, 3, 100], [1, -3, 100], [1, 2, 100]])
    batch = Samples(valid, torch.tensor([0, 1, 0]), advantage, returns, weight, torch.full((3, 2), 0.5).log())
    loss, log_probs = rule._loss(network.inputs(torch.zeros(12, *spec.frame_shape, dtype=torch.uint8)), batch)
    assert loss.item() == pytest.approx(expected)
    if algorithm == "ppo":
        assert batch.drift(log_probs, clip=0.1).tolist() == pytest.approx([KL, 1, ENTROPY])


@pytest.mark.parametrize(("divergence", "factor"), [(0.0066, 0.5), (0.0067, 1), (0.0149, 1), (0.0151, 2)])
def test_the_kl_rule(divergence, factor):
    assert adapted_penalty(3, divergence, target=0.01) == 3 * factor


@pytest.mark.parametrize(("target", "penalty"), [(1e-30, 8), (10, 1 / 8)])
def test_the_penalty_adapts_once_a_rollout(target, penalty):
    config = on_policy("ppo", {"ppo.objective": "kl_penalty", "ppo.kl_target": target, "learner.lr": 0.01})
    learner = make_learner(config, TASK.spec)
    for work in rollouts(config, TASK, 3):
        learner.train(work)
    assert learner.state().arrays["kl_penalty"] == penalty


def test_explained_variance():
    returns = np.array([1.0, 2, 3])
    assert [explained_variance(each, returns) for each in (returns, 0 * returns, returns / 2)] == [1, 0, 0.75]
    assert explained_variance(returns, 0 * returns) is None


def test_actions_are_drawn_by_their_probabilities():
    drawn = sampled(np.log(np.tile([0.1, 0.6, 0.3], (20_000, 1))), np.random.default_rng(0))
    assert np.bincount(drawn) / 20_000 == pytest.approx([0.1, 0.6, 0.3], abs=0.01)


def test_trpos_step_is_that_of_the_explicit_fisher_matrix():
    states = torch.randn(20, 3, dtype=torch.float64)
    policy = torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 3), torch.nn.LogSoftmax(1)
    ).double()
    parameters, log_probs = list(policy.parameters()), policy(states)
    scores = [
        trpo.flat(torch.autograd.grad(each, parameters, retain_graph=True)) for each in log_probs.ravel()
    ]
    fisher = (
        sum(p * torch.outer(s, s) for p, s in zip(log_probs.detach().exp().ravel(), scores, strict=True)) / 20
    )
    product, gradient = trpo.fisher_product(log_probs, parameters), torch.randn(31, dtype=torch.float64)
    torch.testing.assert_close(product(gradient), fisher @ gradient)

    damped = fisher + 0.01 * torch.eye(31)
    direction = torch.linalg.solve(damped, gradient)
    expected = direction * (2 * 0.02 / (direction @ gradient)).sqrt()
    config = TRPOConfig(max_kl=0.02, damping=0.01, cg_iterations=50)
    torch.testing.assert_close(trpo.natural_step(gradient, product, config), expected, atol=1e-4, rtol=1e-4)
    assert not trpo.natural_step(0 * gradient, product, config).any()


@pytest.mark.parametrize(("limit", "share"), [(20, 1), (6, 0.49), (0, 0)])
def test_the_line_search_takes_the_largest_acceptable_share_or_stays(limit, share):
    point = torch.ones(1)
    assert trpo.line_search([point], torch.tensor([10.0]), lambda: point < limit) == pytest.approx(share)
    assert point.item() == pytest.approx(1 + 10 * share)


@pytest.mark.parametrize("max_kl", [0.001, 0.5])
def test_every_trpo_step_gains_within_its_kl_limit(max_kl):
    config = on_policy("trpo", {"trpo.max_kl": max_kl, "trpo.fisher_samples": 16})
    learner, moved = make_learner(config, TASK.spec), []
    for work in rollouts(config, TASK, 6):
        learner.train(work)
        samples, after = learner._rule.samples, learner._log_probs()
        moved.append(samples.mean(kl(samples.anchor, after)).item())
        assert samples.mean((samples.ratio(after) - 1) * samples.normalised()) >= 0
        assert learner.stats().figures["kl"] == pytest.approx(moved[-1])
    assert max_kl / 3 < max(moved) <= max_kl


@pytest.mark.parametrize("lag", [0, 1])
def test_rollouts_carry_the_probabilities_of_the_weights_that_played_them(lag):
    config = on_policy("ppo", {"learner.lr": 0.01})
    work, learner = rollouts(config, TASK, 3), make_learner(config, TASK.spec)
    for each in work[:2]:
        learner.train(each)
    before = copy.deepcopy(learner._network)
    learner.train(last := work[2 - lag])
    rule, rows = learner._rule, last.rows.ravel()
    now = before(learner._frames[rule.states[: rows.size]])[np.arange(rows.size), rows["action"].astype(int)]
    ratios, acted = np.exp(now.detach().numpy() - rows["log_prob"]), rows["span"] > 0
    assert rule.samples.weight[: rows.size][acted] == pytest.approx(ratios[acted], rel=1e-4)
    assert (abs(ratios[acted] - 1).max() > 0.01) if lag else ratios[acted] == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(("truncate", "expected"), [(False, [1.75, 1.5, 1]), (True, [2.75, 3.5, 5])])
def test_returns_bootstrap_through_a_cut_off_and_not_through_an_end(truncate, expected):
    changes = {"learner.gamma": 0.5, "rollout.gae_lambda": 1, "actors.chunk_length": 16}
    config = on_policy("ppo", changes)
    learner = make_learner(config, TASK.spec)
    learner._network.policy.advantage.weight.data.zero_()
    learner._network.policy.advantage.bias.data[-1] = 8  # every state's value
    learner.train(rollouts(config, ScriptedTask([1, 1, 1], truncate=truncate), 1)[0])
    samples = learner._rule.samples
    assert samples.returns[samples.valid > 0].tolist() == expected * 8


@pytest.mark.parametrize(
    ("algorithm", "objective"), [("ppo", "clip"), ("ppo", "kl_penalty"), ("trpo", "clip")]
)
def test_saving_and_loading_changes_no_bit(algorithm, objective):
    config = on_policy(algorithm, {"ppo.objective": objective, "network.centre_input": True})
    straight, resumed = (make_learner(config, TASK.spec, incarnation) for incarnation in range(2))
    work = rollouts(config, TASK, 4)
    for each in work[:2]:
        straight.train(each)
    resumed.load(straight.state())
    for each in work[2:]:
        straight.train(each)
        resumed.train(each)
    assert same(resumed.state().arrays, straight.state().arrays)


@pytest.mark.parametrize("gae_lambda", [0, 0.95, 1])
def test_gae_agrees_with_stable_baselines3(gae_lambda):
    """Its buffer has no row for an episode's last state, and adds a cut-off's bootstrap to the reward."""
    rng = np.random.default_rng(0)
    reward, value = rng.normal(size=(2, 201))
    end = np.where(np.arange(200) % 9 == 5, rng.choice(["terminated", "truncated"], 200), "")
    acted = np.roll(end, 1) == ""
    ours = advantages(reward[:-1], 0.9 * (end != "terminated"), value, acted, gae_lambda)

    space = gymnasium.spaces.Discrete(2)
    buffer = RolloutBuffer(acted.sum(), space, space, "cpu", gae_lambda, gamma=0.9)
    buffer.rewards[:, 0] = (reward[:-1] + 0.9 * value[1:] * (end == "truncated"))[acted]
    buffer.values[:, 0], buffer.episode_starts[:, 0] = value[:-1][acted], ~np.roll(acted, 1)[acted]
    buffer.compute_returns_and_advantage(torch.tensor(value[-1:]), np.zeros(1, bool))
    assert ours[acted] == pytest.approx(buffer.advantages[:, 0], abs=1e-5)


def test_ppo_trains_as_stable_baselines3_does_on_the_same_batch():
    """From the same weights, on one rollout of CartPole, with epochs of one minibatch."""
    changes = {"runtime": "serial", "rollout.env_steps": 256, "actors.envs": 1, "actors.chunk_length": 256}
    changes |= {"network.centre_input": False, "learner.lr_decay": False, "learner.lr": 0.003}
    changes |= {"rollout.epochs": 6, "learner.batch_size": 256, "ppo.clip": 0.03}
    changes |= {"network.layer_norm": False, "learner.max_grad_norm": 0.5}
    config = apexq.config("CartPole-v1", changes, preset="ppo")
    (work,) = rollouts(config, task := make_task(config), 1)
    learner = make_learner(config, task.spec)
    rows = work.rows[0]
    acted = rows["span"] > 0
    assert 5 < (~acted).sum() < 30

    peer = stable_baselines3.PPO(
        "MlpPolicy",
        "CartPole-v1",
        0.003,
        n_steps=(count := int(acted.sum())),
        batch_size=count,
        n_epochs=6,
        clip_range=0.03,
        ent_coef=0.01,
        policy_kwargs={"net_arch": [128, 64], "activation_fn": torch.nn.ReLU},
        device="cpu",
    )
    peer.set_logger(Logger(None, []))
    policy, buffer = peer.policy, peer.rollout_buffer
    layers = (
        policy.mlp_extractor.policy_net,
        policy.action_net,
        policy.mlp_extractor.value_net,
        policy.value_net,
    )
    theirs = [parameter for layer in layers for parameter in layer.parameters()]
    ours = list(learner._network.parameters())
    for one, other in zip(ours, theirs, strict=True):
        other.data.copy_(one)
    start = trpo.flat(ours).detach()

    learner.train(work)

    seen = learner._network.inputs(learner._frames, work.index[0, 0])[acted]
    with torch.no_grad():
        values, log_probs, _ = policy.evaluate_actions(seen, torch.tensor(rows["action"][acted].astype(int)))
        last = policy.predict_values(learner._network.inputs(learner._frames, work.index[0, 1, acted][-1:]))
    assert log_probs.numpy() == pytest.approx(rows["log_prob"][acted], abs=1e-5)
    ended = rows["discount"][acted] == 0
    for step, row in enumerate(rows[acted]):
        first = np.array([step > 0 and ended[step - 1]])
        buffer.add(
            seen[step].numpy(), np.array([row["action"]]), row["reward"], first, values[step], log_probs[step]
        )
    buffer.compute_returns_and_advantage(last, ended[-1:])
    assert learner._rule.samples.advantage[:256][acted] == pytest.approx(buffer.advantages[:, 0], abs=1e-4)
    peer.train()

    logged, stats = peer.logger.name_to_value, learner.stats().figures
    loss = sum(
        logged[f"train/{name}_loss"] * k
        for name, k in {"policy_gradient": 1, "value": 0.5, "entropy": 0.01}.items()
    )
    assert stats["loss"] == pytest.approx(loss, rel=1e-5)
    assert stats["explained_variance"] == pytest.approx(logged["train/explained_variance"], abs=1e-5)
    assert logged["train/clip_fraction"] > 0 and stats["clip_fraction"] > 0
    assert (trpo.flat(ours) - trpo.flat(theirs)).norm() < 1e-3 * (trpo.flat(ours) - start).norm()
