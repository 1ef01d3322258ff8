"""Returns at fixed quantile levels (Dabney et al., 2018a)."""

import torch
from torch import Tensor

from rayirl.returns.atoms import Atoms
from rayirl.returns.compiled import CompiledQuantiles
from rayirl.returns.distribution import midpoints
from rayirl.returns.families.base import ReturnFamily, Scale
from rayirl.returns.losses import quantile_loss


class QuantileFamily(ReturnFamily):
    levels: Tensor
    remedies = ("raise quantiles", "use flow_dqn or flow_sac, whose flow resolves rarer outcomes")

    def __init__(self, quantiles: int) -> None:
        super().__init__()
        self.register_buffer("levels", midpoints(quantiles, torch.zeros(())), persistent=False)

    def initial_outputs(self) -> Tensor:
        return torch.zeros_like(self.levels)

    def distribution(self, outputs: Tensor, return_scale: Scale = 1.0) -> Atoms:
        return Atoms(return_scale * outputs.sort().values)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        return reward[:, None] + discount[:, None] * next_outputs.sort().values

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return quantile_loss(outputs, self.levels, targets)

    def compiled(self) -> CompiledQuantiles:
        return CompiledQuantiles(self.levels.numpy())
