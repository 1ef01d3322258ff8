"""The Gaussian-mixture CDF flow (thesis section 4.3) as a torch distribution."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from rayirl.returns.distribution import ReturnDistribution

_SQRT_HALF, _LOG_SQRT_2PI = math.sqrt(0.5), 0.5 * math.log(2 * math.pi)


class MixtureLayer(NamedTuple):
    """f(z) = loc + scale * (sum_k w_k Phi((z - mu_k) / sigma_k) - 1/2) + leak * z.

    `w`, `mu` and `sigma` are [K, *batch], since torch is fastest with the long axis last; `loc` and
    `scale` are [*batch]. The leak makes f surjective, which keeps every density finite.
    """

    w: Tensor
    mu: Tensor
    sigma: Tensor
    loc: Tensor | float
    scale: Tensor | float
    leak: Tensor | float

    def __call__(self, z: Tensor) -> Tensor:
        """Return f(z), from [..., *batch] to the same shape."""
        cdfs = torch.erf((self._per_component(z) - self.mu) * (_SQRT_HALF / self.sigma))
        return (cdfs * self.w).sum(-self.w.ndim) * (self.scale / 2) + self.loc + self.leak * z

    def derivative(self, z: Tensor) -> Tensor:
        standard = (self._per_component(z) - self.mu) / self.sigma
        # Without the clamp most terms are denormal numbers, which CPUs handle very slowly.
        densities = torch.exp(-0.5 * standard.square().clamp_max(120) - _LOG_SQRT_2PI)
        return (densities * (self.w / self.sigma)).sum(-self.w.ndim) * self.scale + self.leak

    def inverse(self, x: Tensor) -> Tensor:
        """Invert f by bisection, then a Newton step that has a gradient and reaches the tails."""
        with torch.no_grad():
            z = torch.zeros_like(x + self.w[0])
            for halvings in range(round(-math.log2(torch.finfo(z.dtype).eps))):
                z += torch.sign(x - self(z)) * (8 / 2**halvings)
        return z - (self(z) - x) / self.derivative(z).detach()

    def mean(self) -> Tensor:
        """Return E f(z) for z ~ N(0, 1), by E Phi((z - mu) / s) = Phi(-mu / sqrt(1 + s^2))."""
        cdfs = torch.erf(self.mu * torch.rsqrt(2 + 2 * self.sigma.square()))
        return self.loc - (cdfs * self.w).sum(0) * (self.scale / 2)

    def _per_component(self, z: Tensor) -> Tensor:
        return z.unsqueeze(-self.w.ndim) if z.ndim >= self.w.ndim - 1 else z


class Flow(ReturnDistribution):
    """The distribution of f_L(... f_1(z)) for a standard normal z.

    Every layer increases, so f(Phi^-1(p)) is the exact quantile function.
    """

    def __init__(self, layers: Sequence[MixtureLayer]) -> None:
        super().__init__(layers[0].w[0])
        self.layers = layers

    def push(self, z: Tensor) -> Tensor:
        """Map base samples z through the layers, to samples of the return."""
        for layer in self.layers:
            z = layer(z)
        return z

    def icdf(self, value: Any) -> Tensor:
        return self.push(ndtri(self._levels(value)))

    def cdf(self, value: Any) -> Tensor:
        return ndtr(self._inverse(self._tensor(value)))

    def log_prob(self, value: Any) -> Tensor:
        return self.log_prob_of_pushed(self._inverse(self._tensor(value)))

    def log_prob_of_pushed(self, z: Tensor) -> Tensor:
        """log p(f(z)) = log phi(z) - log f'(z), which needs no inverse."""
        log_prob = -0.5 * z.square() - _LOG_SQRT_2PI
        for layer in self.layers:
            log_prob, z = log_prob - layer.derivative(z).log(), layer(z)
        return log_prob

    @property
    def mean(self) -> Tensor:
        return self.layers[0].mean() if len(self.layers) == 1 else super().mean

    def _inverse(self, x: Tensor) -> Tensor:
        for layer in reversed(self.layers):
            x = layer.inverse(x)
        return x

    def __repr__(self) -> str:
        return f"Flow(mean={self.mean.detach()}, stddev={self.stddev.detach()})"
