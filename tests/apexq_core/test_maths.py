import numpy as np
import pytest
import torch
from torch.nn import functional as F

from apexq_core.config import NetworkConfig
from apexq_core.maths.returns import n_step_returns
from apexq_core.maths.td import q_target, td_losses
from apexq_core.networks.network import PixelNetwork
from apexq_core.networks.pixels import _gather_with_torch, gather_input, tiled
from learner.optimizers import Adam, CentredRMSprop
from tests.support.toys import ATARI


@pytest.mark.parametrize(
    ("terminated", "discounts"), [(True, [0.125, 0, 0, 0]), (False, [0.125, 0.125, 0.25, 0.5])]
)
def test_n_step_returns_stop_at_the_end_of_the_episode(terminated, discounts):
    reward = np.array([1, 2, 3, 4, 100, 100], np.float32)[:, None]
    end = (np.arange(6) == 3)[:, None]
    returns = n_step_returns(reward, end & terminated, end & (not terminated), gamma=0.5, n=3)
    assert returns.reward.ravel().tolist() == [2.75, 4.5, 5, 4]
    assert returns.discount.ravel().tolist() == discounts
    assert returns.span.ravel().tolist() == [3, 3, 2, 1]


def test_double_and_plain_targets():
    online, target = torch.tensor([[1.0, 5.0]]), torch.tensor([[10.0, 2.0]])
    for chooser, expected in ((online, 2), (target, 6)):
        assert q_target(torch.tensor([1.0]), torch.tensor([0.5]), chooser, target) == expected


def test_huber_and_squared_losses():
    td_error = torch.tensor([0.5, 1.5, -3.5])
    assert td_losses(td_error, huber_delta=1.0).tolist() == [0.125, 1, 3]
    assert td_losses(td_error, huber_delta=None).tolist() == [0.125, 1.125, 6.125]


def test_dueling_q_does_not_depend_on_the_batch():
    network = PixelNetwork(NetworkConfig(layer_norm=True), ATARI)
    stacks = torch.randint(256, (5, 4, 84, 84), dtype=torch.uint8)
    torch.testing.assert_close(network(stacks[2:3]), network(stacks)[2:3])


def test_tiled_network_equals_the_nature_convolutions_on_centred_pixels():
    network = PixelNetwork(
        NetworkConfig(dueling=False, centre_input=True, input_scale=4, still_scale=0.25), ATARI
    )
    stacks = torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)
    network.centre_on(stacks[:, 0])
    first, second, third = network.convs
    kernel = first.weight.reshape(32, 4, 4, 4, 2, 2).permute(0, 1, 4, 2, 5, 3).reshape(32, 4, 8, 8)
    x = (stacks - stacks[:, 0].float().mean(0).round()) * 4 / 255
    x -= 0.75 * x.mean(dim=1, keepdim=True)
    x = third(second(F.conv2d(x, kernel, first.bias, stride=4).relu()).relu()).relu()
    expected = network.advantage(network.hidden(x.permute(0, 2, 3, 1).flatten(1)).relu())
    torch.testing.assert_close(network(stacks), expected)


def test_adam_is_torchs():
    ours, theirs = torch.ones(3), torch.ones(3)
    optimizer, reference = Adam([ours], lr=0.1, eps=0.01), torch.optim.Adam([theirs], lr=0.1, eps=0.01)
    for theirs.grad in torch.randn(5, 3):
        optimizer.step([theirs.grad])
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("gather", [gather_input, _gather_with_torch], ids=["for the CPU", "for CUDA"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("stack", "shape"), [(4, (84, 84)), (1, (36, 40))])
def test_gathered_input_is_exactly_the_tiled_centred_stacks(stack, shape, dtype, gather):
    frames = torch.randint(256, (12, *shape), dtype=torch.uint8)
    index = torch.randint(12, (5, stack))
    centre = tiled(frames[None, -stack:])[0]
    expected = tiled(frames[index]).float() - centre.float()
    assert torch.equal(gather(frames, index, centre, dtype).float(), expected)
    assert torch.equal(gather(frames[index.flatten()], None, centre, dtype).float(), expected)


def test_rmsprops_loop_for_the_cpu_agrees_with_its_operations_for_cuda():
    gradients = [torch.randn(3, 4, 2, 2).contiguous(memory_format=torch.channels_last) for _ in range(5)]
    looped, other = (torch.zeros_like(gradients[0]) for _ in range(2))
    first, second = (CentredRMSprop([each], lr=0.1, eps=0.06) for each in (looped, other))
    for gradient in gradients:
        first.step([gradient])
        second._step_with_torch([gradient])
    assert torch.allclose(looped, other, atol=1e-6) and looped.abs().min() > 0


def test_rmsprop_is_centred_with_eps_under_the_root():
    parameter = torch.zeros(1, requires_grad=True)
    optimizer = CentredRMSprop([parameter], lr=0.1, eps=0.06)
    optimizer.step([torch.tensor([2.0])])  # mean 0.1, square 0.2, so the root is of 0.2 - 0.01 + 0.06
    assert parameter.item() == pytest.approx(-0.1 * 2 / 0.5)
    optimizer.step([torch.tensor([-1.0])])  # mean 0.045, square 0.24
    assert parameter.item() == pytest.approx(-0.4 + 0.1 / (0.24 - 0.045**2 + 0.06) ** 0.5)
