"""Return distributions on finitely many values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from rayirl.returns.distribution import ReturnDistribution, checked_level


class Atoms(ReturnDistribution):
    """Increasing `values` [*batch, N] with their `masses`, equal ones by default."""

    def __init__(self, values: Tensor, masses: Tensor | None = None) -> None:
        masses = values.new_full((1,), 1 / values.shape[-1]) if masses is None else masses
        self.values, self.masses = torch.broadcast_tensors(values, masses)
        super().__init__(self.values[..., 0])

    @classmethod
    def approximate(cls, z: ReturnDistribution) -> "Atoms":
        """Approximate `z` by 72 quantiles, most of them in the tails, where rare outcomes are."""
        if isinstance(z, Atoms):
            return z
        edges = torch.linspace(-4.5, 4.5, 73, device=z.device)
        masses = ndtr(edges).diff()
        return cls(z.quantiles(ndtr(edges[:-1] + 1 / 16)).movedim(0, -1), masses / masses.sum())

    @property
    def mean(self) -> Tensor:
        return (self.values * self.masses).sum(-1)

    @property
    def variance(self) -> Tensor:
        return ((self.values - self.mean[..., None]).square() * self.masses).sum(-1)

    def cdf(self, value: Any) -> Tensor:
        return (self.masses * (self.values <= self._tensor(value)[..., None])).sum(-1)

    def icdf(self, value: Any) -> Tensor:
        below = (self.masses.cumsum(-1)[..., :-1] < self._levels(value)[..., None]).sum(-1, True)
        return self.values.expand(*below.shape[:-1], -1).gather(-1, below).squeeze(-1)

    def log_prob(self, value: Any) -> Tensor:
        raise NotImplementedError("atoms have no density. Use cdf, or train flow_dqn or flow_sac.")

    def cvar(self, level: float) -> Tensor:
        return self._distorted(lambda u: (u / checked_level(level)).clamp_max(1))

    def shortfall(self, budget: Tensor) -> Tensor:
        """Return E(budget - Z)+, the expected shortfall below each `budget` [*batch]."""
        return ((budget[..., None] - self.values).relu() * self.masses).sum(-1)

    def wang(self, shift: float) -> Tensor:
        return self._distorted(lambda u: ndtr(ndtri(u) - shift))

    def _distorted(self, distortion: Callable[[Tensor], Tensor]) -> Tensor:
        """The mean under the CDF distortion(F), exactly."""
        above = 1 - distortion(self.masses.cumsum(-1)[..., :-1].clamp(0, 1))
        return self.values[..., 0] + (above * self.values.diff()).sum(-1)

    def __repr__(self) -> str:
        return f"Atoms(mean={self.mean.detach()}, stddev={self.stddev.detach()})"
