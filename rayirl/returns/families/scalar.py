"""The mean alone (Mnih et al., 2015), as a distribution with one atom."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from rayirl.returns.atoms import Atoms
from rayirl.returns.compiled import CompiledScalar
from rayirl.returns.families.base import MAX_SCALED_RETURN, ReturnFamily, Scale

HUBER_DELTA = 2.0 * MAX_SCALED_RETURN


class ScalarFamily(ReturnFamily):
    is_distributional = False

    def initial_outputs(self) -> Tensor:
        return torch.zeros(1)

    def distribution(self, outputs: Tensor, return_scale: Scale = 1.0) -> Atoms:
        return Atoms(return_scale * outputs)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        return reward + discount * next_outputs[:, 0]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A Huber loss that is quadratic over all returns: a narrower one would fit the median."""
        return huber_loss(outputs[:, 0], targets, reduction="none", delta=HUBER_DELTA)

    def compiled(self) -> CompiledScalar:
        return CompiledScalar(HUBER_DELTA)
