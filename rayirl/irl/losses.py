"""The losses of inverse RL, as pure functions.

Arguments are `Pair`s: values on the agent's transitions, A, and on as many of the expert's, E. In
the formulas, r is the reward, and c the absorbing factor: 1, or 1 / (1 - gamma) at a terminal step.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

SIGN = np.array([[1], [-1]], np.float32)
"""+1 for the agent's row, and -1 for the expert's."""


class Pair(NamedTuple):
    agent: Tensor
    expert: Tensor

    @classmethod
    def split(cls, both: Tensor) -> Self:
        """Split values whose first half is the agent's, and whose second is the expert's."""
        return cls(*both.chunk(2))

    @property
    def both(self) -> Tensor:
        return torch.cat(self)


def occupancy_loss(r: Pair, c: Pair) -> Tensor:
    """E_A[c r + r^2 / 2] - E_E[c r - r^2 / 2]: occupancy matching, with an L2 penalty on r.

    This is the signed form of the distance in the thesis's figure 5.3.
    """
    return _mean_gap(r, c) + r.both.square().mean()


def occupancy_gradient(x: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The gradient of `occupancy_loss` by x, where r = tanh x. Both are [agent or expert, B]."""
    r = np.tanh(x)
    return (SIGN * c + r) * (1 - r**2) / x.shape[1]


def dominance_loss(returns: Pair, r: Pair, margin: float = 0.5, penalty: float = 0.1) -> Tensor:
    """mean_k (margin + z_A(k) - z_E(k))+ + penalty E[r^2], with z(k) the k-th smallest return.

    The first term is the integral of (F_E - F_A)+, with the agent's returns raised by the margin.
    It is 0 only if the expert's returns dominate those stochastically, at every quantile.
    """
    gaps = returns.agent.sort().values - returns.expert.sort().values
    return (margin + gaps).relu().mean() + penalty * r.both.square().mean()


def bellman_gap_loss(z: Pair, target: Pair) -> Tensor:
    """E_A d(Z, Y) - E_E d(Z, Y), with d the Cramér distance: the thesis's loss as published.

    `z` and the Bellman `target` Y = c r + gamma Z' are quantiles [B, N]. Of the three terms of
    d = E|Z - Y| - E|Z - Z2| / 2 - E|Y - Y2| / 2, where Z2 and Y2 are independent copies, only the
    first depends on r.
    """
    distance = Pair.split((z.both.T[:, None] - target.both.T).abs().mean((0, 1)))
    return distance.agent.mean() - distance.expert.mean()


def gail_loss(logit: Pair, weight: Tensor | float = 1) -> Tensor:
    """The weighted cross-entropy of a discriminator, whose `logit` is for "the expert did this"."""
    return (weight * softplus(torch.cat([logit.agent, -logit.expert]))).mean()


def gail_gradient(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The gradient of `gail_loss` by x, half the logit. Both are [agent or expert, B]."""
    return weight * (SIGN + np.tanh(x)) / x.size


def airl_loss(advantage: Pair, log_pi: Pair, temperature: float) -> Tensor:
    """The cross-entropy of D = exp(f / T) / (exp(f / T) + pi), with f the shaped `advantage`."""
    return gail_loss(Pair.split(advantage.both / temperature - log_pi.both))


def gcl_loss(r: Pair, c: Pair, log_pi: Pair, temperature: float) -> Tensor:
    """-E_E[r / T] + log E[exp(r / T) / pi(a | s)], the second over A and E. Steps have weight c."""
    energy = r.both / temperature
    log_partition = (energy + c.both.log() - log_pi.both).logsumexp(0)
    return log_partition - c.expert @ Pair.split(energy).expert / c.expert.sum()


def wail_loss(r: Pair, c: Pair, features: Pair, epsilon: float = 0.05) -> Tensor:
    """E_A[c r] - E_E[c r] + mean (r(e) - r(a) - |e - a|)+^2 / (4 eps): a regularised W1 dual."""
    excess = (r.expert - r.agent[:, None] - torch.cdist(*features)).relu()
    return _mean_gap(r, c) + excess.square().mean() / (4 * epsilon)


def gradient_penalty(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """E |grad f(x)|^2 over `inputs` [B, F], which keeps f smooth between few demonstrations."""
    inputs = inputs.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(function(inputs).sum(), inputs, create_graph=True)
    return gradient.square().sum(1).mean()


def margin_loss(q: Tensor, action: Tensor, demonstrated: Tensor, margin: float) -> Tensor:
    """max_b (Q(s, b) + margin [b is not demonstrated in s]) - Q(s, a), per expert step: [B].

    `q` and the mask `demonstrated` are [B, A].
    """
    return (q + margin * ~demonstrated).amax(1) - q.gather(1, action[:, None])[:, 0]


def _mean_gap(r: Pair, c: Pair) -> Tensor:
    return (c.agent * r.agent).mean() - (c.expert * r.expert).mean()
