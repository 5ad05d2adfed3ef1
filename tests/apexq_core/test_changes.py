"""The first convolution from changed pixels, against torch's own in float64."""

import numba
import pytest
import torch
from torch.nn import functional as F

from apexq_core.compiled import compiled
from apexq_core.networks.changes import first_layer


def screens(changed, batch=40, planes=32):
    """A background, with that share of each input's pixels drawn over."""
    background = torch.randint(-255, 256, (5, 7, planes)).float()
    noise = torch.randint(-255, 256, (batch, *background.shape)).float()
    share = torch.as_tensor(changed).expand(batch).view(-1, 1, 1, 1)
    return noise.where(torch.rand(noise.shape) < share, background).permute(0, 3, 1, 2)


def derivatives(convolve, x):
    """The output, and the first and second derivatives of a loss."""
    generator = torch.Generator().manual_seed(1)
    shapes = (6, x.shape[1], 2, 2), (6,)
    weights = [
        (torch.randn(each, generator=generator) / 2000).to(x.dtype).requires_grad_() for each in shapes
    ]
    out = convolve(x, *weights)
    loss = out.relu_().square().sum()
    first = torch.autograd.grad(loss, weights, retain_graph=True)
    again = torch.autograd.grad(loss, weights, create_graph=True)
    return out, *first, *torch.autograd.grad(sum(each.square().sum() for each in again), weights)


@pytest.mark.parametrize(
    ("changed", "by_changes"),
    [(0, True), (0.01, True), (0.07, True), ([1, 0, 1] + [0.01] * 37, True), (1, False), (0.2, False)],
)
def test_it_is_the_convolution_however_much_changes(changed, by_changes):
    x = screens(changed)
    for found, right in zip(derivatives(first_layer, x), derivatives(F.conv2d, x.double()), strict=True):
        assert (found - right).norm() < 1e-5 * right.norm()
    used = first_layer(x, torch.zeros(6, 32, 2, 2, requires_grad=True), torch.zeros(6)).grad_fn
    assert ("ByChanges" in used.name()) == by_changes


def test_an_input_that_needs_a_gradient_gets_it():
    x = screens(0).requires_grad_()
    first_layer(x, torch.ones(6, 32, 2, 2), torch.zeros(6)).sum().backward()
    assert x.grad[0, 0, :2, :2].tolist() == [[6, 12], [12, 24]]


def test_a_loop_runs_where_its_code_cannot_be_kept(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert compiled(lambda x: x + 1)(1) == 2
