import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.special import ndtr, ndtri

from rayirl.errors import InputError
from rayirl.returns.families.flow import FlowFamily, OneLayerFlowFamily, SurrogateFlowFamily
from rayirl.returns.flow import Flow, MixtureLayer
from rayirl.returns.losses import cramer_loss, surrogate_loss
from rayirl.returns.strata import Strata, equal_strata, tail_strata

seeds, depths = st.integers(0, 10**6), st.integers(1, 3)


def random_outputs(seed, batch, kind=FlowFamily, dtype=torch.float64, **params):
    torch.manual_seed(seed)
    family = kind(**{"components": 8, "layers": 1, "quantiles": 32} | params)
    initial = family.initial_outputs()
    return family, (initial + torch.randn(*batch, len(initial))).to(dtype)


def random_flow(seed, layers, batch=(3,)):
    family, outputs = random_outputs(seed, batch, layers=layers, components=5)
    return family.distribution(outputs, return_scale=7.0)


def uniform(low, high):
    """Phi(z) is uniform, so one standard component gives a uniform law."""
    one = torch.ones(1, dtype=torch.float64)
    return Flow([MixtureLayer(one, 0 * one, one, (low + high) / 2, high - low, 1e-12)])


def test_a_uniform_law_by_hand():
    z = uniform(2, 6)
    assert z.mean.item() == pytest.approx(4)
    assert z.variance.item() == pytest.approx(16 / 12, abs=1e-4)
    assert z.icdf(0.25).item() == pytest.approx(3)
    assert z.cdf(5).item() == pytest.approx(0.75)
    assert z.log_prob(3.0).item() == pytest.approx(-math.log(4))
    assert z.cvar(0.1).item() == pytest.approx(2.2)
    assert z.cdf(torch.tensor([-1e9, 1e9])).tolist() == [0, 1]


@given(seeds, depths)
def test_cdf_inverts_icdf(seed, layers):
    flow = random_flow(seed, layers)
    levels = torch.linspace(0.001, 0.999, 21, dtype=torch.float64)[:, None]
    assert torch.allclose(flow.cdf(flow.icdf(levels)), levels.expand(-1, 3), atol=1e-5)


@given(seeds, depths)
def test_log_prob_against_autograd(seed, layers):
    flow = random_flow(seed, layers)
    levels = (0.01 + 0.98 * torch.rand(11, 3, dtype=torch.float64)).requires_grad_()
    x = flow.icdf(levels)
    (derivative,) = torch.autograd.grad(x.sum(), levels)
    assert torch.allclose(flow.log_prob(x.detach()), -derivative.log(), atol=1e-4)


@pytest.mark.parametrize("layers", [1, 2])
def test_mean_and_cvar_against_samples(layers):
    flow = random_flow(0, layers)
    samples = flow.sample((100_000,)).sort(0).values
    assert torch.allclose(flow.mean, samples.mean(0), atol=0.05)
    assert torch.allclose(flow.cvar(0.2), samples[:20_000].mean(0), atol=0.05)


@given(seeds)
def test_loc_is_the_mean(seed):
    family, outputs = random_outputs(seed, (3,))
    by_quadrature = family.distribution(outputs, return_scale=7.0).cvar(1)
    assert torch.allclose(by_quadrature, 7 * family.means(outputs), atol=0.02)
    assert torch.equal(family.means(outputs), outputs[:, -2])


@pytest.mark.parametrize("batch", [(), (5,), (5, 5)])
def test_shapes_broadcast_as_in_torch(batch):
    flow = random_flow(0, 1, batch)
    assert (
        flow.batch_shape == flow.mean.shape == flow.cdf(0.3).shape == flow.icdf(0.3).shape == batch
    )
    assert flow.log_prob(flow.sample((4,))).shape == (4, *batch)
    levels = torch.linspace(0.1, 0.9, 5, dtype=torch.float64)
    spread_out = levels.expand(torch.broadcast_shapes(levels.shape, batch))
    assert torch.allclose(flow.icdf(levels), flow.icdf(spread_out))


@pytest.mark.parametrize("level", [0, 5, -0.1])
def test_cvar_refuses_other_levels(level):
    with pytest.raises(InputError, match="worst 5%"):
        uniform(0, 1).cvar(level)


def test_the_cramer_loss_by_hand():
    # F - G is 1/4 on [0, 1), 0 on [1, 2) and 3/4 on [2, 4).
    x, y = torch.tensor([[0.0, 2.0]], requires_grad=True), torch.tensor([[1.0, 4.0]])
    strata, weights = Strata(torch.tensor([0, 0.25, 1])), torch.tensor([3.0, 1.0])
    loss = cramer_loss(x, torch.tensor([[0.1, 0.9]]), y, strata, weights)
    assert loss.item() == pytest.approx(1 / 16 + 2 * 9 / 16)
    gradient = torch.autograd.grad(loss, x)[0].ravel().tolist()
    assert gradient == pytest.approx([3 * (0 - 0.1), 1 * (0.25 - 0.9)])


@pytest.mark.parametrize("strata", [equal_strata(8), tail_strata(8)])
def test_cramer_gradient_against_quadrature(strata):
    family, outputs = random_outputs(1, (), components=3)
    outputs.requires_grad_()
    flow, generator = family.distribution(outputs), torch.Generator().manual_seed(0)
    grid = torch.linspace(-6, 6, 40_001, dtype=torch.float64)
    distance = torch.trapezoid((flow.cdf(grid) - ndtr((grid - 0.3) / 0.5)).square(), grid)
    (exact,) = torch.autograd.grad(distance, outputs, retain_graph=True)

    levels, others = strata.sample(8_000, generator).double().chunk(2)
    y = 0.3 + 0.5 * ndtri(others)
    loss = cramer_loss(flow.icdf(levels), levels, y, strata, 8 * strata.masses).mean()
    assert torch.allclose(torch.autograd.grad(loss, outputs)[0], exact, rtol=0.02, atol=1e-3)
    assert exact.abs().max() > 0.1


@pytest.mark.parametrize("count", [1, 2, 7, 32])
def test_the_weighted_gradient_vanishes_at_the_target(count):
    strata = tail_strata(count)
    levels, others = strata.sample(100_000, torch.Generator().manual_seed(0)).chunk(2)
    shift = torch.zeros(count, requires_grad=True)
    x, y = (ndtri(each).exp() for each in (levels, others))
    cramer_loss(x + shift, levels, y, strata, strata.loss_weights()).mean().backward()
    assert (shift.grad * count).abs().max() < 0.02
    assert strata.masses.sum().item() == pytest.approx(1) and strata.masses.min() > 0


def test_surrogate_by_hand():
    x, y, p, q = torch.tensor([[1.0, 2.0], [2.0, 5.0], [0.5, 1.0], [0.0, 3.0]])[..., None]
    assert surrogate_loss(x, y, p, q).item() == pytest.approx((0.25 * 1 + 4 * 3) / 2)


def test_surrogate_is_zero_only_at_its_target():
    family, next_outputs = random_outputs(0, (4,), SurrogateFlowFamily)
    reward, discount = torch.full((4,), 2.0).double(), torch.ones(4).double()
    targets = family.targets(next_outputs, reward, discount, torch.Generator().manual_seed(0))
    shifted = next_outputs.clone()
    shifted[:, -2] += 2
    assert family.loss(shifted, targets).max() < 1e-9 < family.loss(next_outputs, targets).min()


@given(seeds, st.integers(1, 12), st.integers(1, 40), st.booleans())
def test_compiled_kernels_agree_with_torch(seed, components, quantiles, centred):
    results = []
    for kind in (FlowFamily, OneLayerFlowFamily):
        family, both = random_outputs(
            seed, (2, 6), kind, torch.float32, components=components, quantiles=quantiles
        )
        family.centred = centred
        outputs, next_outputs = both[0].clone().requires_grad_(), both[1]
        reward, discount = torch.randn(6), torch.tensor([0.9, 0, 0.5, 1, 0.9, 0])
        targets = family.targets(
            next_outputs, reward, discount, torch.Generator().manual_seed(seed)
        )
        loss = family.loss(outputs, targets)
        (gradient,) = torch.autograd.grad(loss, outputs, torch.arange(6.0))
        results.append([targets, loss, gradient])
    for reference, compiled in zip(*results, strict=True):
        assert torch.allclose(reference, compiled, atol=1e-4)
