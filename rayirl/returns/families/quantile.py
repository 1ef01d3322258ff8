"""Returns at fixed quantile levels (Dabney et al., 2018a)."""

import torch
from torch import Tensor

from rayirl.agents.params import QRParams
from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import midpoints
from rayirl.returns.families.base import Head
from rayirl.returns.losses import quantile_loss


class QuantileHead(Head):
    levels: Tensor
    remedies = ("raise quantiles", "use flow_dqn, which resolves rarer outcomes")

    def __init__(self, features: int, actions: int, params: QRParams) -> None:
        start = torch.zeros(params.quantiles)
        super().__init__(features, actions, start, params.dueling)
        self.register_buffer("levels", midpoints(params.quantiles, start), persistent=False)

    def distribution(self, outputs: Tensor, unit: float = 1.0) -> Atoms:
        return Atoms(unit * outputs.sort().values)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        return reward[:, None] + discount[:, None] * next_outputs.sort().values

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return quantile_loss(outputs, self.levels, targets)
