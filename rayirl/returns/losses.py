"""Distances between return distributions, as pure functions."""

import torch
from torch import Tensor

from rayirl.returns.distribution import midpoints


def stratified_levels(batch: int, count: int, generator: torch.Generator) -> Tensor:
    """One uniform level in each of `count` equal strata, as [batch, count].

    Fixed midpoints never see the tails, and bootstrapping compounds that bias.
    """
    levels = torch.rand(batch, count, generator=generator)
    return levels.add_(torch.arange(count)).div_(count).clamp_(1e-4, 1 - 1e-4)


def cramer_loss(x: Tensor, levels: Tensor, y: Tensor) -> Tensor:
    """The Cramér distance, the integral of (F - G)^2, per sample: [B].

    `x` [B, N] holds F's quantiles at the stratified `levels`, and `y` [B, M] sorted samples of G.
    The value is the distance between the two samples, E|X - Y| - E|X - X'| / 2 - E|Y - Y'| / 2.
    The gradient, mean_i 2 (G(x_i) - level_i) dx_i, is unbiased for that of the true distance.
    """
    fixed, y = x.detach().contiguous(), y.contiguous()
    n, m = x.shape[-1], y.shape[-1]
    g_at_x = torch.searchsorted(y, fixed) / m
    f_at_y = torch.searchsorted(fixed, y, right=True) / n
    value = ((g_at_x - midpoints(n, x)) * fixed).mean(-1) + ((f_at_y - midpoints(m, y)) * y).mean(
        -1
    )
    pull = ((g_at_x - levels) * x).mean(-1)
    return 2 * (pull + (value - pull.detach()))


def surrogate_loss(x: Tensor, y: Tensor, p_at_x: Tensor, q_at_x: Tensor) -> Tensor:
    """Equation 4.10, mean_i (p(x_i) - q(x_i))^2 |x_i - y_i|: from [N, B] each to [B].

    x_i and y_i are the same base sample pushed through the predicted and the target flow.
    """
    return ((p_at_x - q_at_x).square() * (x - y).abs()).mean(0)


def quantile_loss(x: Tensor, levels: Tensor, y: Tensor) -> Tensor:
    """The pinball loss, mean_ij (y_j - x_i) (level_i - [y_j < x_i]), per sample: [B].

    `x` is [B, N], `levels` [N], and `y` [B, M] is sorted, so running sums replace the N x M pairs.
    """
    y, count = y.contiguous(), y.shape[-1]
    below = torch.searchsorted(y, x.detach().contiguous())
    sums = torch.nn.functional.pad(y.cumsum(-1), (1, 0)) / count
    return ((below / count - levels) * x + (levels * sums[:, -1:] - sums.gather(1, below))).mean(-1)


def project(values: Tensor, masses: Tensor, support: Tensor) -> Tensor:
    """Atoms [B, M] onto an even `support` [N], as [B, N]. Each splits between its neighbours."""
    last = len(support) - 1
    place = ((values - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    lower = place.long().clamp_max(last - 1)
    upward = masses * (place - lower)
    projected = masses.new_zeros(len(masses), last + 1).scatter_add_(1, lower, masses - upward)
    return projected.scatter_add_(1, lower + 1, upward)
