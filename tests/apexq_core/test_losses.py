"""Quantiles, Munchausen targets, rescaling and spectral norm, against sums worked by hand."""

import math

import pytest
import torch
from torch import tensor

from apexq_core.config import Config
from apexq_core.losses.choose import make_objective
from apexq_core.maths import td
from apexq_core.networks.build import make_network
from apexq_core.networks.noise import draw_noise
from apexq_core.networks.plans import btr
from apexq_core.networks.torsos import Spectral
from apexq_core.objectives import RECALLING, Batch, Recalled
from apexq_core.task import ILLEGAL, Spec

SPEC = Spec((84, 84), 4, 2)
SOFT = {"munchausen": 0.5, "munchausen_temperature": 1}
LOG3 = math.log(3)  # values that far apart give a policy of 1/4 and 3/4


def loss(settings, online, target, later_online, later_target, reward=1.0, fractions=None):
    """Of one step that took action 0, at a discount of 0.5."""
    estimates = (tensor([each], dtype=torch.float32) for each in (online, target, later_online, later_target))
    now, later = (Recalled(next(estimates), next(estimates)) for _ in range(2))
    batch = Batch(now, tensor([0]), tensor([reward]), tensor([0.5]), later, tensor([1.0]), fractions)
    result = make_objective(Config(**settings), SPEC)(batch, *RECALLING)
    return result.loss.item(), result.priorities.item()


def test_rescaling_and_its_inverse():
    assert td.squashed(tensor([0.0, 3, -8, 99])).tolist() == pytest.approx([0, 1.003, -2.008, 9.099])
    x = tensor([-1e6, -40, -1e-6, 0, 1e-9, 0.3, 7, 1e8])
    assert td.unsquashed(td.squashed(x)).tolist() == pytest.approx(x.tolist(), rel=1e-5, abs=0)


def test_a_rescaled_target_is_summed_in_plain_units():
    # The online network picks action 1, whose 2.008 stands for 8. 11 + 8/2 = 15 is learned as 3.015.
    settings = {"learner": {"rescale": True, "loss": "squared"}}
    assert loss(settings, [1.015, 0], [0, 0], [0, 1], [9, 2.008], reward=11) == pytest.approx((2, 2))


def test_munchausen_adds_the_log_policy_and_bootstraps_softly():
    goal = 1 + 0.5 * math.log(3 / 4) + 0.5 * math.log(1 + 3)
    assert loss({"learner": SOFT}, [1, 0], [LOG3, 0], [9, 0], [0, LOG3])[1] == pytest.approx(goal - 1)
    # The log-policy stops at -1, and an illegal action has no part in the next state's value.
    error = loss({"learner": SOFT}, [1, 0], [0, 30], [0, 0], [ILLEGAL, 4])[1]
    assert error == pytest.approx(1 - 0.5 + 0.5 * 4 - 1)


def test_the_quantile_loss_weighs_each_error_by_its_side():
    # The targets are 1 + [0, 4]/2 = [1, 3]. Huber's loss of the errors [1, 3] and [-1, 1] is
    # [0.5, 2.5] and [0.5, 0.5], weighted by [0.2, 0.2] and [0.1, 0.9].
    now, later = [[0, 2], [9, 9]], [[7, 7], [0, 4]]
    found = loss({"network": {"quantiles": 2}}, now, now, [[0, 0], [1, 1]], later, 1, tensor([[0.2, 0.9]]))
    assert found == pytest.approx((0.6 / 2 + 0.5 / 2, 1))


def test_munchausen_mixes_quantiles_and_atoms_by_the_policy():
    entropy, even = math.log(4) - 0.75 * LOG3, [[0, 0], [0, 0]]
    reward = 1 + 0.5 * math.log(1 / 2) + 0.5 * entropy
    later = [[-1, 1], [LOG3, LOG3]]
    error = loss({"network": {"quantiles": 2}, "learner": SOFT}, even, even, even, later)[1]
    assert error == pytest.approx(reward + 0.5 * 0.75 * LOG3)
    # One action is sure of each of the returns 0 and log 3, and a target between them is shared out.
    settings = {"network": {"atoms": 2, "support": (0, LOG3)}, "learner": SOFT}
    upper = (reward - 1 + 0.5 + 0.5 * 0.75 * LOG3) / LOG3
    divergence = sum(share * math.log(2 * share) for share in (upper, 1 - upper))
    assert loss(settings, even, even, even, [[99, 0], [0, 99]], 0.5)[0] == pytest.approx(divergence, rel=1e-3)


def test_fractions_are_even_over_their_shares_and_each_game_gets_its_own():
    network = make_network(Config(network={"quantiles": 4, "noisy": True, "hidden": 8}), SPEC)
    draw_noise(noise := torch.empty(4000, network.noise_size), torch.default_generator)
    within = network.fractions.drawn(noise) * 4 - torch.arange(4)
    assert torch.histc(within, 4, 0, 1).tolist() == pytest.approx([4000] * 4, rel=0.06)
    assert network.fractions.drawn(None).tolist() == [[0.125, 0.375, 0.625, 0.875]]
    x = network.inputs(torch.randint(256, (8, 84, 84), dtype=torch.uint8))
    together, alone = (network.estimates(x[n:], network.prepared(), noise[n:2]) for n in (0, 1))
    torch.testing.assert_close(together[1:], alone)


def test_spectral_norm_leaves_a_largest_singular_value_of_one_and_the_pool_is_the_adaptive_one():
    torso = Spectral(btr(4, 84, [8, 16, 16]))
    for weight in (torso[1].weight, 50 * torso[7].weight):
        assert torch.linalg.matrix_norm(torso.residual(weight).flatten(1), 2).item() == pytest.approx(1, 2e-3)
    x = torch.randn(2, 4, 84, 84)
    unpooled = super(Spectral, torso).forward(x)
    assert torch.equal(torso(x), torch.nn.functional.adaptive_max_pool2d(unpooled, 6))
