"""Losses and risk measures, against values worked by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.losses import project, quantile_loss
from rayirl.returns.risk import Risk


def test_the_projection_by_hand():
    values = torch.tensor([[0.5, 2.0, 9.0], [-3.0, 1.0, 5.5]])
    masses = torch.tensor([[0.2, 0.3, 0.5], [0.1, 0.4, 0.5]])
    projected = project(values, masses, torch.tensor([0.0, 2, 4, 6]))
    np.testing.assert_allclose(projected, [[0.15, 0.35, 0, 0.5], [0.3, 0.2, 0.125, 0.375]], 1e-6)


def test_the_quantile_loss_by_hand():
    x, y = torch.tensor([[1.0, 3.0]], requires_grad=True), torch.tensor([[0.0, 2.0, 5.0]])
    loss = quantile_loss(x, torch.tensor([0.25, 0.75]), y)
    assert loss.item() == pytest.approx((0.75 + 0.25 + 1 + 0.75 + 0.25 + 1.5) / 6)
    (gradient,) = torch.autograd.grad(loss, x)
    assert gradient.tolist() == [pytest.approx([(1 / 3 - 0.25) / 2, (2 / 3 - 0.75) / 2])]


@given(st.integers(1, 4), st.integers(1, 7), st.integers(2, 9))
def test_both_against_their_definitions(batch, count, targets):
    generator = torch.Generator().manual_seed(batch)
    x, y = (torch.rand(batch, size, generator=generator) for size in (count, targets))
    levels, gaps = torch.rand(count, generator=generator), y[:, None] - x[..., None]
    pairs = (gaps * (levels[:, None] - (gaps < 0).float())).mean((1, 2))
    assert torch.allclose(quantile_loss(x, levels, y.sort().values), pairs, atol=1e-6)
    support = torch.linspace(0, 1, targets)
    projected = project(x, torch.full_like(x, 1 / count), support)
    assert torch.allclose(projected @ support, x.mean(1), atol=1e-6)


class Gaussian(ReturnDistribution):
    def icdf(self, value):
        return 3 + 2 * torch.special.ndtri(value)


@pytest.mark.parametrize(
    ("risk", "of_gaussian", "of_coin"),
    [
        (Risk("mean", 1), 3, 8),
        (Risk("cvar", 0.25), 3 - 2 * norm.pdf(norm.ppf(0.25)) / 0.25, 2),
        (Risk("wang", -0.5), 2, 10 * norm.cdf(norm.ppf(0.8) - 0.5)),
        (Risk("mean_variance", 0.5), 1, 0),
    ],
)
def test_risk_measures_against_closed_forms(risk, of_gaussian, of_coin):
    assert risk(Gaussian(torch.zeros(()))).item() == pytest.approx(of_gaussian, abs=0.005)
    coin = Atoms(torch.tensor([0.0, 10]), torch.tensor([0.2, 0.8]))
    assert risk(coin).item() == pytest.approx(of_coin, abs=1e-5)


def test_ranking_sees_a_rare_disaster():
    class Rare(ReturnDistribution):
        def icdf(self, value):
            return -100.0 * (value < 0.005)

    assert Atoms.approximate(Rare(torch.zeros(()))).cvar(0.5).item() == pytest.approx(-1, rel=0.2)
