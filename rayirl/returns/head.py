"""The part of a Q-network that differs between methods."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from rayirl.returns.distribution import ReturnDistribution


class Head(nn.Module, ABC):
    """Turns features into P outputs per action, which describe a distribution of returns.

    A head works in the network's unit of return, in which returns are of order 1.
    """

    def __init__(self, features: int, actions: int, outputs: int) -> None:
        super().__init__()
        self.shape = (actions, outputs)
        self.linear = nn.Linear(features, actions * outputs)

    def forward(self, features: Tensor) -> Tensor:
        """[B, features] to [B, A, P]."""
        return self.linear(features).view(-1, *self.shape)

    @abstractmethod
    def distribution(self, outputs: Tensor, unit: float = 1.0) -> ReturnDistribution:
        """The distributions of `unit` * Z, from [*batch, P]."""

    def means(self, outputs: Tensor) -> Tensor:
        """From [*batch, P], with their gradient."""
        return self.distribution(outputs).mean

    def values(self, outputs: Tensor) -> Tensor:
        """What actions are ranked by, from [*batch, P]."""
        return self.means(outputs)

    @abstractmethod
    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """reward + discount * Z', from [B, P], [B] and [B], as the [B, ...] that `loss` takes."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Per-sample losses [B], from [B, P] and their `targets`."""

    @abstractmethod
    def rescale(self, factor: float) -> None:
        """Multiply every predicted return by `factor`, since the unit has changed."""
