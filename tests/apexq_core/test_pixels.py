"""Frames at half their size, shifted inputs, and histograms of returns."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from actors.atari import AtariTask
from apexq_core.losses.histogram import Histogram
from apexq_core.networks.build import make_network
from apexq_core.networks.pixels import Shifter
from apexq_core.objectives import Batch
from apexq_core.task import halved
from tests.support.toys import DEFAULT_PARTS, tiny


def test_halving_by_hand():
    frames = np.zeros((1, 84, 84), np.uint8)
    frames[0, :2, :4] = [[255, 255, 1, 0], [255, 255, 1, 0]]
    frames[0, -1, -1] = 5
    small = halved(frames)[0]
    assert (small[1, 1], small[1, 2], small[42, 42], small.sum()) == (255, 1, 1, 257)


def test_the_network_makes_of_whole_frames_what_it_gets_from_the_emulator():
    config = tiny(DEFAULT_PARTS | {"env.id": "qbert"})
    seen = []
    for half in (True, False):
        games = AtariTask(config.env, half=half).make(4, 1, 1000)
        seen.append(torch.from_numpy(games.reset(np.arange(4, dtype=np.int32)).frame))
    network = make_network(config, spec := AtariTask(config.env, half=True).spec)
    network.centre_on(seen[0])
    assert spec.state.shape == (4, 84, 84)
    assert torch.equal(network.inputs(seen[0]), network.observed(seen[1][None]))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_state_is_moved_by_its_own_shift_across_the_tiles(dtype, device):
    pictures = torch.randint(-255, 256, (9, 2, 8, 12)).to(dtype)
    x = F.pixel_unshuffle(pictures, 4).to(device, memory_format=torch.channels_last)
    moved = Shifter(2, (8, 12), 1, torch.device(device))(x, torch.arange(9).to(device))
    padded = F.pad(pictures, [1] * 4, mode="replicate")
    for shift, (y, x) in enumerate(np.ndindex(3, 3)):
        assert torch.equal(F.pixel_shuffle(moved.cpu(), 4)[shift], padded[shift, :, y : y + 8, x : x + 12])


def test_a_histogram_s_value_is_the_return_that_it_was_made_from():
    """Any bias would be multiplied by a hundred in the bootstraps."""
    histogram, returns = Histogram(tiny({"network.bins": 51})), torch.tensor([-100, -1, 0, 0.01, 0.3, 7, 100])
    estimates = histogram.spread(returns).log() - histogram.prior
    assert histogram.value(estimates).tolist() == pytest.approx(returns.tolist(), rel=3e-4, abs=1e-4)
    assert histogram.spread(torch.tensor([1e9, -1e9])).argmax(dim=1).tolist() == [50, 0]


def test_a_histogram_is_trained_towards_the_double_target():
    histogram = Histogram(tiny({"network.bins": 51}))

    def network(*values):
        return lambda states: (histogram.spread(torch.tensor(values)) + 1e-30).log()[None] - histogram.prior

    one = torch.ones(1)
    for action, error in ((0, 1), (1, -3)):
        loss, errors, _ = histogram(
            Batch(0, torch.tensor([action]), one, one / 2, 0, one), network(1.0, 5), network(10.0, 2)
        )
        assert errors.item() == pytest.approx(error, abs=1e-3) and loss.item() > 1
    assert histogram(Batch(0, torch.tensor([1]), 5 * one, 0, None, one), network(1.0, 5), None).loss < 1e-5
