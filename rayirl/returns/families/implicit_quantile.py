"""Returns at any quantile level, through a learnt embedding of it (Dabney et al., 2018b)."""

import torch
from torch import Tensor, nn

from rayirl.nn.compiled import CompiledMLP
from rayirl.returns.atoms import Atoms
from rayirl.returns.compiled import CompiledImplicitQuantiles
from rayirl.returns.distribution import midpoints
from rayirl.returns.families.base import ReturnFamily, Scale
from rayirl.returns.losses import quantile_loss
from rayirl.returns.strata import Strata, equal_strata

COSINES, WIDTH = 64, 64
ATOMS = 256
"""The number of quantiles that represent a predicted distribution."""
STEP_HEIGHT = 3
PHI_SCALE = 1 / 4
"""A return sums WIDTH entries of phi, so they are scaled down."""


def _step_functions() -> Tensor:
    """Return the cosine series [WIDTH, COSINES] of step functions at evenly spaced levels.

    As initial weights, they let the quantile function jump, as it must between separate modes.
    """
    frequencies = torch.arange(COSINES) * torch.pi
    levels = midpoints(WIDTH, torch.zeros(()))[:, None]
    series = 2 * levels * torch.sinc(levels * frequencies / torch.pi)
    return series * torch.where(frequencies == 0, 0.5, 1) * STEP_HEIGHT


class ImplicitQuantileFamily(ReturnFamily):
    """Z(s, a; tau) = outputs(s, a) . phi(tau), where phi is a network on cos(pi i tau)."""

    edges: Tensor
    frequencies: Tensor
    mean_levels: Tensor
    remedies = ("use flow_dqn, which resolves rarer outcomes",)

    def __init__(self, quantiles: int) -> None:
        super().__init__()
        self.register_buffer("edges", equal_strata(quantiles).edges, persistent=False)
        self.register_buffer("frequencies", torch.arange(COSINES) * torch.pi, persistent=False)
        self.register_buffer("mean_levels", midpoints(ATOMS // 2, self.edges), persistent=False)

    def build(self) -> None:
        first = nn.Linear(COSINES, WIDTH)
        first.weight.data = _step_functions()
        self.embedding = nn.Sequential(first, nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.Tanh())

    def initial_outputs(self) -> Tensor:
        return torch.zeros(WIDTH)

    def distribution(self, outputs: Tensor, return_scale: Scale = 1.0) -> Atoms:
        return Atoms(return_scale * (outputs @ self._phi(midpoints(ATOMS, outputs))).sort().values)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs @ self._phi(self.mean_levels).mean(1)

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return [B, 2, N]: the target's quantiles, and the levels at which to take the loss."""
        levels = Strata(self.edges).sample(len(reward) + 1, generator)
        next_quantiles = (next_outputs @ self._phi(levels[0])).sort().values
        return torch.stack([reward[:, None] + discount[:, None] * next_quantiles, levels[1:]], 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The quantile loss, at the levels of the batch's first row, so that phi runs once."""
        y, levels = targets[:, 0], targets[0, 1]
        return quantile_loss(outputs @ self._phi(levels), levels, y)

    def compiled(self) -> CompiledImplicitQuantiles:
        embedding = CompiledMLP([self.embedding[0], self.embedding[2]], layer_norm=False)
        frequencies, levels = self.frequencies.numpy(), self.mean_levels.numpy()
        return CompiledImplicitQuantiles(embedding, frequencies, PHI_SCALE, levels)

    def _phi(self, levels: Tensor) -> Tensor:
        """Embed levels [N] as [WIDTH, N]."""
        return PHI_SCALE * self.embedding(torch.cos(levels[:, None] * self.frequencies)).T
