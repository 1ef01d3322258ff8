"""Partitions of the quantile levels (0, 1), for stratified sampling and for quadrature."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr

from rayirl.nn.devices import draw

OUTERMOST_Z, CUBIC_WEIGHT = 3.3, 0.4
EXTREME_LEVEL = 1e-5


class Strata(NamedTuple):
    edges: Tensor
    """[N + 1] levels, increasing from 0 to 1."""

    @property
    def masses(self) -> Tensor:
        return self.edges.diff()

    @property
    def midpoints(self) -> Tensor:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def sample(self, batch: int, generator: torch.Generator) -> Tensor:
        """Draw one uniform level in each stratum, as [batch, N].

        Fixed midpoints never see the tails, and bootstrapping compounds that bias.
        """
        shape = batch, len(self.edges) - 1
        levels = draw(torch.rand, shape, generator=generator, device=self.edges.device)
        levels.mul_(self.masses).add_(self.edges[:-1])
        return levels.clamp_(EXTREME_LEVEL, 1 - EXTREME_LEVEL)

    def loss_weights(self) -> Tensor:
        """[N] weights of mean 1, in proportion to 1 / sqrt(tau (1 - tau)).

        The gradient at level tau has standard deviation sqrt(tau (1 - tau)), so without them the
        noise of the middle levels would swamp the tails' gradients.
        """
        weights = (self.midpoints * (1 - self.midpoints)).rsqrt()
        return weights / weights.mean()


def equal_strata(count: int) -> Strata:
    return Strata(torch.linspace(0, 1, count + 1, device="cpu"))


def tail_strata(count: int) -> Strata:
    """Strata that shrink towards both ends, so that a rare outcome fills several of them.

    Of 32, the middle ones hold 5% each, four lie below 2%, and the outermost holds 0.2%.
    """
    edges = ndtr(normal_grid(count + 1, OUTERMOST_Z))
    edges[0], edges[-1] = 0, 1
    return Strata(edges)


def normal_grid(count: int, outermost: float) -> Tensor:
    """`count` values of z from -outermost to outermost, somewhat closer together near 0."""
    u = torch.linspace(-1, 1, count, device="cpu") * (count > 1)
    return outermost * torch.lerp(u, u**3, CUBIC_WEIGHT)
