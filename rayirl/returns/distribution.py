"""What every return distribution offers, given its quantile function."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.special import ndtr, ndtri

from rayirl.errors import InputError


def midpoints(count: int, like: Tensor) -> Tensor:
    """Return the levels (i + 1/2) / count, as [count]."""
    return (torch.arange(count, dtype=like.dtype, device=like.device) + 0.5) / count


def checked_level(level: float) -> float:
    if not 0 < level <= 1:
        raise InputError(f"a CVaR level lies in (0, 1]: 0.05 is the worst 5%. Got {level}.")
    return level


class ReturnDistribution(Distribution):
    """A batch of distributions over the real line. Subclasses give `icdf` and `cdf`."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real
    has_rsample = True
    NODES = 2_048

    def __init__(self, like: Tensor) -> None:
        """`like` has the batch's shape, dtype and device."""
        super().__init__(like.shape, validate_args=False)
        self._like, self.device = like, like.device

    def quantiles(self, levels: Tensor) -> Tensor:
        """Return every distribution's quantiles at the same `levels` [N], as [N, *batch]."""
        return self.icdf(levels.reshape(-1, *[1] * len(self.batch_shape)))

    @property
    def mean(self) -> Tensor:
        return self.cvar(1.0)

    @property
    def variance(self) -> Tensor:
        return self.quantiles(midpoints(self.NODES, self._like)).var(0, correction=0)

    def cvar(self, level: float) -> Tensor:
        """Return the mean of the worst fraction `level` of returns, by quadrature of icdf."""
        return self.quantiles(checked_level(level) * midpoints(self.NODES, self._like)).mean(0)

    def wang(self, shift: float) -> Tensor:
        """Return the mean of icdf(Phi(Phi^-1(u) + shift)). For N(m, s^2) it is m + shift * s."""
        levels = ndtr(ndtri(midpoints(self.NODES, self._like)) + shift)
        return self.quantiles(levels.clamp(1e-7, 1 - 1e-7)).mean(0)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        levels = self._like.new_empty(self._extended_shape(sample_shape)).uniform_()
        return self.icdf(levels.clamp_min(1e-9))

    def _levels(self, value: Any) -> Tensor:
        if isinstance(value, int | float) and not 0 <= value <= 1:
            raise InputError(f"a quantile's level lies in [0, 1]: 0.05 is 5%. Got {value}.")
        return self._tensor(value)

    def _tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor) and value.is_floating_point():
            return value
        return torch.as_tensor(value, dtype=self._like.dtype, device=self._like.device)
