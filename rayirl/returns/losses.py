"""Distances between return distributions, as pure functions."""

import torch
from torch import Tensor

from rayirl.returns.strata import Strata


def cramer_loss(x: Tensor, levels: Tensor, y: Tensor, strata: Strata, weights: Tensor) -> Tensor:
    """The Cramér distance, the integral of (F - G)^2, per sample: [B].

    F is the predicted CDF, and G is the CDF of the Bellman target.
    `x` [B, N] holds F's quantiles at `levels`, one in each stratum, and `y` [B, N] those of G at
    other such levels. Each stands for its stratum's mass, and the value is the distance between
    these two discrete distributions.

    The gradient is mean_i 2 w_i (G(x_i) - level_i) dx_i, with `weights` w [N]. It is unbiased for
    the gradient of the weighted quantile loss. Any positive weights keep its minimum at F = G.
    With w = N * masses it is the gradient of the true Cramér distance.
    """
    fixed, y, middle = x.detach().contiguous(), y.contiguous(), strata.midpoints
    g_at_x = strata.edges[torch.searchsorted(y, fixed)]
    f_at_y = strata.edges[torch.searchsorted(fixed, y, right=True)]
    value = (strata.masses * ((g_at_x - middle) * fixed + (f_at_y - middle) * y)).sum(-1)
    gradient_term = (weights * (g_at_x - levels) * x).mean(-1)
    # The result has the value of `value`, and the gradient of `gradient_term`.
    return 2 * (gradient_term + (value - gradient_term.detach()))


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
    """Project atoms [B, M] onto an even `support` [N], as [B, N]. Each splits between neighbours.

    The shares are summed as integers. A GPU adds them in any order, which would change a float sum.
    """
    last = len(support) - 1
    position = ((values - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    lower = position.long().clamp(0, last - 1)
    upward = masses * (position - lower)
    index, shares = torch.cat([lower, lower + 1], 1), torch.cat([masses - upward, upward], 1)
    sums = index.new_zeros(len(masses), last + 1).scatter_add_(1, index, (shares * 2**60).long())
    return sums.to(masses.dtype) / 2**60
