import pytest
import torch

from learner.optimizers import Adam
from learner.soap import Soap, _rotated


def descend(make, steps=1000):
    """The loss that is left in a regression whose inputs are correlated, and differ 300 times in size."""
    torch.manual_seed(0)
    x = torch.randn(256, 12) * torch.logspace(-2, 0.5, 12) @ torch.linalg.qr(torch.randn(12, 12)).Q
    y, weight = x @ torch.randn(12, 5), torch.zeros(5, 12, requires_grad=True)
    optimizer = make([weight], 0.02, 1e-8)
    for step in range(1, steps + 1):
        rows = torch.randint(len(x), [16])
        loss = (x[rows] @ weight.T - y[rows]).square().mean()
        optimizer.step(list(torch.autograd.grad(loss, [weight])))
        optimizer.between_steps(step)
    return (x @ weight.T - y).square().mean().item(), optimizer, x


def test_it_finds_the_inputs_axes_and_so_outruns_adam():
    loss, soap, x = descend(lambda *settings: Soap(*settings, lambda each: each.shape, torch.float32))
    assert loss < descend(Adam)[0] / 10
    basis = soap.state["basis1"][0]
    assert torch.allclose(basis.T @ basis, torch.eye(12), atol=1e-4)
    assert (basis[:, 0] @ torch.linalg.eigh(x.T @ x).eigenvectors[:, -1]).abs() > 0.9


def test_each_axis_is_rotated_by_its_own_basis_and_back():
    x, bases = torch.randn(2, 3, 4), [torch.linalg.qr(torch.randn(size, size)).Q for size in (2, 3, 4)]
    rotated = _rotated(x, bases)
    assert torch.allclose(rotated, torch.einsum("abc,ai,bj,ck->ijk", x, *bases), atol=1e-5)
    assert torch.allclose(_rotated(rotated, bases, back=True), x, atol=1e-5)


def test_a_first_step_is_adam_s_within_the_warm_up_whatever_the_layout():
    weight = torch.zeros(3, 2, 2, 2).to(memory_format=torch.channels_last)
    gradient = torch.randn_like(weight)
    Soap([weight], 0.5, 1e-12, lambda each: (3, -1), torch.float32).step([gradient])
    assert weight.numpy() == pytest.approx(-0.01 * gradient.sign().numpy())
