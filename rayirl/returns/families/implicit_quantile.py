"""Returns at any quantile level, through a learnt embedding of it (Dabney et al., 2018b)."""

import torch
from torch import Tensor, nn

from rayirl.agents.params import IQNParams
from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import midpoints
from rayirl.returns.families.base import Head
from rayirl.returns.losses import quantile_loss
from rayirl.returns.strata import equal_strata

COSINES, WIDTH, SHOWN = 64, 64, 256
STEP_HEIGHT = 3


def _steps() -> Tensor:
    """[WIDTH, COSINES]: cosine series of steps at even levels, as between separate modes."""
    waves, places = torch.arange(COSINES) * torch.pi, midpoints(WIDTH, torch.zeros(()))[:, None]
    series = 2 * places * torch.sinc(places * waves / torch.pi)
    return series * torch.where(waves == 0, 0.5, 1) * STEP_HEIGHT


class ImplicitHead(Head):
    """Z(s, a; tau) = outputs(s, a) . phi(tau), where phi is a network on cos(pi i tau)."""

    remedies = ("use flow_dqn, which resolves rarer outcomes",)

    def __init__(self, features: int, actions: int, params: IQNParams) -> None:
        super().__init__(features, actions, torch.zeros(WIDTH), params.dueling)
        self.strata = equal_strata(params.quantiles)
        first = nn.Linear(COSINES, WIDTH)
        first.weight.data = _steps()
        self.embedding = nn.Sequential(first, nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.Tanh())

    def distribution(self, outputs: Tensor, unit: float = 1.0) -> Atoms:
        return Atoms(unit * (outputs @ self._phi(midpoints(SHOWN, outputs))).sort().values)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs @ self._phi(midpoints(SHOWN // 2, outputs)).mean(1)

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """[B, 2, N]: the target's quantiles, and levels at which to take the loss."""
        levels = self.strata.sample(len(reward) + 1, generator).to(reward.device)
        later = (next_outputs @ self._phi(levels[0])).sort().values
        return torch.stack([reward[:, None] + discount[:, None] * later, levels[1:]], 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A batch shares the levels of its first row, so phi runs once."""
        y, levels = targets[:, 0], targets[0, 1]
        return quantile_loss(outputs @ self._phi(levels), levels, y)

    def _phi(self, levels: Tensor) -> Tensor:
        """[N] to [WIDTH, N]. It is scaled down because a return sums WIDTH of its entries."""
        waves = torch.arange(COSINES, device=levels.device) * torch.pi
        return self.embedding(torch.cos(levels[:, None] * waves)).T / 4
