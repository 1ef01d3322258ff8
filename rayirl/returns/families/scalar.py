"""The mean alone (Mnih et al., 2015), as a distribution with one atom."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from rayirl.agents.params import QParams
from rayirl.returns.atoms import Atoms
from rayirl.returns.families.base import MAX_SCALED_RETURN, Head


class MeanHead(Head):
    has_spread = False

    def __init__(self, features: int, actions: int, params: QParams) -> None:
        super().__init__(features, actions, torch.zeros(1), params.dueling)

    def distribution(self, outputs: Tensor, unit: float = 1.0) -> Atoms:
        return Atoms(unit * outputs)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        return reward + discount * next_outputs[:, 0]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Squared over the whole range of returns: a narrower Huber loss would seek the median."""
        return huber_loss(outputs[:, 0], targets, reduction="none", delta=2.0 * MAX_SCALED_RETURN)
