"""Returns at any quantile level, through a learnt embedding of it (Dabney et al., 2018b)."""

import torch
from torch import Tensor, nn

from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import midpoints
from rayirl.returns.families.base import ReturnFamily
from rayirl.returns.losses import quantile_loss
from rayirl.returns.strata import equal_strata

COSINES, WIDTH = 64, 64
ATOMS = 256
"""The number of quantiles that represent a predicted distribution."""
STEP_HEIGHT = 3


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

    remedies = ("use flow_dqn, which resolves rarer outcomes",)

    def __init__(self, quantiles: int) -> None:
        super().__init__()
        self.strata = equal_strata(quantiles)

    def build(self) -> None:
        first = nn.Linear(COSINES, WIDTH)
        first.weight.data = _step_functions()
        self.embedding = nn.Sequential(first, nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.Tanh())

    def initial_outputs(self) -> Tensor:
        return torch.zeros(WIDTH)

    def distribution(self, outputs: Tensor, return_scale: float = 1.0) -> Atoms:
        return Atoms(return_scale * (outputs @ self._phi(midpoints(ATOMS, outputs))).sort().values)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs @ self._phi(midpoints(ATOMS // 2, outputs)).mean(1)

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return [B, 2, N]: the target's quantiles, and the levels at which to take the loss."""
        levels = self.strata.sample(len(reward) + 1, generator).to(reward.device)
        next_quantiles = (next_outputs @ self._phi(levels[0])).sort().values
        return torch.stack([reward[:, None] + discount[:, None] * next_quantiles, levels[1:]], 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The quantile loss, at the levels of the batch's first row, so that phi runs once."""
        y, levels = targets[:, 0], targets[0, 1]
        return quantile_loss(outputs @ self._phi(levels), levels, y)

    def _phi(self, levels: Tensor) -> Tensor:
        """Embed levels [N] as [WIDTH, N], scaled down since a return sums WIDTH entries."""
        frequencies = torch.arange(COSINES, device=levels.device) * torch.pi
        return self.embedding(torch.cos(levels[:, None] * frequencies)).T / 4
