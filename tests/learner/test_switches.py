"""The switches of the DQN family."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from actors.actor import Actor
from apexq.runtime.serial import SerialSystem
from apexq_core.config import NetworkConfig
from apexq_core.losses.categorical import Categorical
from apexq_core.maths import td
from apexq_core.networks.build import make_network
from apexq_core.networks.network import PixelNetwork
from apexq_core.networks.noise import Linear, draw_noise
from apexq_core.objectives import Batch
from apexq_core.task import Spec, Task
from learner.q_learning.learner import QLearner
from tests.support.roles import TASK, fixed_work, play, random_weights
from tests.support.runs import CORRIDOR, q_error, run
from tests.support.toys import ALL_SWITCHES, ATARI, SHAPE, CorridorTask, ScriptedTask, Toys, tiny

SUPPORT = torch.tensor([-2.0, -1, 0, 1, 2])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.1, 0.2, 0.3, 0.15, 0.25]),  # every return is on an atom
        (1, 1, [0, 0.1, 0.2, 0.3, 0.4]),  # and here one is outside
        (0.25, 0.5, [0, 0.125, 0.4375, 0.375, 0.0625]),  # -0.75, -0.25, 0.25, 0.75, 1.25
        (-1, 0, [0, 1, 0, 0, 0]),
        (0.5, 0, [0, 0, 0.5, 0.5, 0]),
        (2, 0, [0, 0, 0, 0, 1]),
        (-2, 0, [1, 0, 0, 0, 0]),
        (1e9, 1, [0, 0, 0, 0, 1]),
        (-7, 1, [1, 0, 0, 0, 0]),
    ],
)
def test_the_projection_keeps_all_mass(reward, discount, expected):
    mass = torch.tensor([[0.1, 0.2, 0.3, 0.15, 0.25]])
    projected = td.project(reward + discount * SUPPORT[None], mass, SUPPORT)
    assert projected[0].tolist() == pytest.approx(expected, abs=1e-7)


def test_the_projection_keeps_the_mean_inside_the_support():
    support, mass = torch.linspace(-10, 10, 51), torch.randn(100, 51).softmax(dim=1)
    returns = torch.rand(100, 1) + 0.9 * support
    torch.testing.assert_close(td.project(returns, mass, support) @ support, (returns * mass).sum(dim=1))


def test_the_distributional_error_is_the_kl_divergence_of_the_double_target():
    def at(atom):
        return (F.one_hot(torch.tensor(atom), 5) + 1e-30).log()

    now = torch.tensor([0.5, 0.1, 0.025, 0.25, 0.125]).log().expand(1, 2, 5)
    online, target = torch.stack([at(4), at(0)])[None], torch.stack([at(3), at(4)])[None]
    batch = Batch("now", torch.tensor([1]), torch.ones(1), torch.tensor([0.5]), "next", torch.ones(1))
    # The online network picks action 0, and 1 + 0.5 × 1 lies midway between the last two atoms.
    for double, expected in ((True, 0.5 * math.log(2) + 0.5 * math.log(4)), (False, math.log(8))):
        objective = Categorical(
            tiny({"network.atoms": 5, "network.support": [-2, 2], "learner.double": double})
        )
        result = objective(batch, {"now": now, "next": online}.get, {"next": target}.get)
        assert result.loss.item() == result.priorities.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("switches", "losses"),
    [
        ({}, [0.125, 1, 3, 0]),
        ({"learner.loss": "squared"}, [0.125, 1.125, 6.125, 0]),
        (
            {"network.atoms": 5, "network.support": [-2, 2]},
            [math.log(2.5), math.log(2.5), math.log(5), math.log(5)],
        ),
    ],
    ids=["huber", "squared", "distributional"],
)
def test_the_learner_minimises_the_weighted_mean_of_its_losses(switches, losses):
    config, (work,) = fixed_work(switches | {"learner.batch_size": 4}, batches=1)
    learner = QLearner(config, TASK.spec)
    for parameter in learner._rule.online.parameters():
        parameter.data.zero_()  # every value is 0, and every distribution even
    work.columns[0, 1:] = torch.tensor([[0.5, 1.5, -3.5, 0], [0] * 4, weights := [1, 0.5, 0.25, 1]])
    learner.train(work)
    assert learner.stats().figures["loss"] == pytest.approx(np.dot(losses, weights) / 4)
    errors = losses if config.network.atoms else [0.5, 1.5, -3.5, 0]
    assert learner.take_priorities()[0].td_error[0] == pytest.approx(errors)


def test_actors_first_priorities_are_the_distributional_loss():
    overrides = {"network.atoms": 11, "network.support": [-2, 3], "network.input_scale": 50}
    actor, found = play(overrides, ScriptedTask([1, 0, -1, 0, 1, 1], truncate=True), steps=40)
    support = np.linspace(-2, 3, 11)
    assert len(found) > 20
    for row, error, *states in found:
        x = actor.online.inputs(torch.tensor(np.concatenate(states)))
        online, target = (
            each.estimates(x, each.prepared()).softmax(dim=2).numpy() for each in (actor.online, actor.target)
        )
        moved = np.clip(row["reward"] + row["discount"] * support, -2, 3)
        shares = np.clip(1 - abs(moved - support[:, None]) / 0.5, 0, 1)  # the paper's equation 7
        goal = shares @ target[1, (online[1] @ support).argmax()]
        kept = goal > 0
        assert error == pytest.approx(
            goal[kept] @ np.log(goal / online[0, row["action"]], where=kept, out=0 * goal)[kept], abs=1e-4
        )


def test_a_noisy_layer_acts_as_the_papers_weight_matrix_does():
    layer, noise, x = Linear(4, 3, sigma=0.5), torch.randn(2, 7), torch.randn(2, 4)
    assert (layer.weight_sigma == 0.25).all() and (layer.bias_sigma == 0.25).all()
    torch.nn.init.normal_(layer.weight_sigma)
    for row, (inner, outer) in enumerate(each.split([4, 3]) for each in noise):
        weight = layer.weight + layer.weight_sigma * torch.outer(outer, inner)
        torch.testing.assert_close(
            layer(x, noise)[row], weight @ x[row] + layer.bias + layer.bias_sigma * outer
        )
    torch.testing.assert_close(layer(x), F.linear(x, layer.weight, layer.bias))


def test_noise_is_the_signed_root_of_a_normal_number():
    draw_noise(noise := torch.empty(64), torch.Generator().manual_seed(1))
    torch.testing.assert_close(
        noise * noise.abs(), torch.randn(64, generator=torch.Generator().manual_seed(1))
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("sigma", [0, 1])
def test_each_game_explores_by_its_own_noise_alone(sigma, device):
    config = tiny(
        {"network.noisy": True, "network.dueling": False, "actors.envs": 4, "actors.device": device}
    )
    weights = random_weights(config, task := ScriptedTask([0] * 50))
    for array in weights.arrays.values():
        array[...] = 0  # so every state looks the same
    weights.arrays["advantage.bias_sigma"][:] = sigma
    actor, actions = Actor(config, task, index=0), []
    actor.load(weights)
    for _ in range(900):
        for _ in task.groups:
            actor.step()
        actions.append(np.concatenate([group.actions for group in task.groups]))
    actions = np.array(actions)
    agree = (actions[:, :, None] == actions[:, None]).mean(axis=0)[~np.eye(4, dtype=bool)]
    assert agree == pytest.approx(1 / 3, abs=0.06) if sigma else not actions.any()


def test_the_learner_trains_the_size_of_the_noise():
    config, work = fixed_work({"network.noisy": True}, batches=3)
    learner, noises = QLearner(config, TASK.spec), set()
    before = learner.online_weights().arrays
    for each in work:
        learner.train(each)
        noises |= {row.numpy().tobytes() for row in learner._rule.noise}
    after, sigmas = learner.online_weights().arrays, [name for name in before if "sigma" in name]
    assert len(noises) == 3 * len(work)
    assert len(sigmas) == 6 and all((after[name] != before[name]).any() for name in sigmas)


@pytest.mark.parametrize("precision", ["float32", "mixed"])
def test_a_soft_target_moves_by_tau_at_each_update_and_is_never_copied(precision):
    changes = {"learner.target_tau": 0.001, "learner.target_period": 2, "learner.precision": precision}
    config, work = fixed_work(changes | {"learner.lr": 0.05}, batches=5)
    learner = QLearner(config, TASK.spec)
    expected = learner.online_weights().arrays["hidden.weight"]
    for each in work:
        learner.train(each)
        expected = 0.999 * expected + 0.001 * learner.online_weights().arrays["hidden.weight"]
        assert learner.target_weights().arrays["hidden.weight"] == pytest.approx(expected, abs=2e-7)
        assert learner.target_version == learner.version  # so actors are sent it


@pytest.mark.parametrize(("clip", "rewards"), [(True, [1, -1]), (False, [5, -30])])
def test_reward_clipping_is_a_switch(clip, rewards):
    _, found = play({"env.clip_rewards": clip, "learner.n_step": 1}, ScriptedTask([5, -30]), steps=12)
    assert [row["reward"] for row, *_ in found[:2]] == rewards


def test_the_impala_network_is_the_papers():
    network = PixelNetwork(
        NetworkConfig(torso="impala", channels=(16, 32, 32), hidden=256, dueling=False), ATARI
    )
    stacks = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    x, layers = stacks / 255, list(network.convs)
    assert len(layers) == 15 and network.hidden.in_features == 11 * 11 * 32

    def conv(x):
        layer = layers.pop(0)
        return layer(F.pad(x, [1] * 4))

    for _ in range(3):
        x = F.max_pool2d(conv(x), 3, 2, 1)
        for _ in range(2):
            x = x + conv(F.relu(conv(F.relu(x))))
    expected = network.advantage(network.hidden(x.relu().permute(0, 2, 3, 1).flatten(1)).relu())
    torch.testing.assert_close(network(stacks), expected)


def test_the_learning_rate_falls_with_the_frames():
    config = tiny({"learner.lr_decay": True, "stop.frames": 800})
    system = SerialSystem(config, TASK)
    for steps in (50, 150, 220):
        while (inserted := system.advance().replay.inserted) < steps:
            pass
        rate = system.learner._descent.optimizer.lr.item()
        assert rate == pytest.approx(max(0, 1e-3 * (1 - inserted / 200)), abs=3e-5)


@pytest.mark.slow
def test_all_switches_together_learn_the_exact_q_table(tmp_path):
    changes = {"network.support": [-1, 1], "network.channels": [4, 4, 4], "stop.frames": 24_000}
    config = tiny(CORRIDOR | ALL_SWITCHES | changes)
    run(config, CorridorTask(), tmp_path)
    assert q_error(config, tmp_path) < 0.12  # seeds give up to 0.07; with no bootstrap it is over 0.2


class Casino:
    """Any action leads to a table. There each of 18 bets pays -0.1 on average, with a spread of 1."""

    BETS, VALUE = 18, -0.1

    @staticmethod
    def frame(at_table):
        frame = np.zeros(SHAPE, np.uint8)
        frame[18 * at_table : 18 * at_table + 18] = 255
        return frame

    def begin(self):
        self.at_table = False
        return self.frame(False)

    def step(self, action):
        over, self.at_table = self.at_table, True
        return self.frame(True), self.rng.normal(self.VALUE) if over else 0, over, False, 3


@dataclass(frozen=True)
class CasinoTask(Task):
    spec = Spec(SHAPE, stack=1, actions=Casino.BETS)

    def make(self, count, threads, max_episode_frames):
        return Toys([Casino() for _ in range(count)])


def overestimate(double, seed):
    """Of the first state's value, on average over the second half of a run.

    The replay turns over within a target period, so the two networks' errors are mostly independent.
    """
    changes = {"seed": seed, "learner.double": double, "learner.gamma": 1, "learner.loss": "squared"}
    changes |= {"env.clip_rewards": False, "replay.prioritized": False, "network.dueling": False}
    changes |= {"actors.ladder_exponent": 0, "replay.capacity": 256, "replay.ratio": 2}
    changes |= {"learner.batch_size": 8, "learner.lr": 0.04, "learner.target_period": 100}
    system, values = SerialSystem(tiny(CORRIDOR | changes), CasinoTask()), []
    while (updates := system.advance().learner.updates) < 1000:
        if updates > 500:
            values.append(system.actors[0].online(torch.tensor(Casino.frame(False))[None, None]).mean())
    return np.mean(values) - Casino.VALUE


@pytest.mark.slow
def test_plain_q_learning_overestimates_noisy_rewards_and_double_less():
    plain, double = ([overestimate(double, seed) for seed in range(4)] for double in (False, True))
    print(f"overestimates: plain {np.round(plain, 2)}, double {np.round(double, 2)}")
    assert min(plain) > 0.2
    assert abs(np.mean(double)) < 0.6 * np.mean(plain)


def test_the_noises_first_size_is_what_the_config_says_whatever_scales_the_head():
    config = tiny({"network.noisy": True, "network.noisy_sigma": 0.4, "network.head_init_scale": 0.01})
    network = make_network(config, ATARI)
    for layer in (network.hidden, network.advantage, network.value):
        for sigma in (layer.weight_sigma, layer.bias_sigma):
            assert sigma.detach().numpy() == pytest.approx(0.4 / layer.in_features**0.5)
    assert network.advantage.weight.abs().max() < 0.01
