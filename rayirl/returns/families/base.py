"""The part of a Q-network that differs between methods."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from rayirl.returns.distribution import ReturnDistribution

MAX_SCALED_RETURN = 5


class Head(nn.Module, ABC):
    """Turns features into P outputs per action, which describe a distribution of returns.

    A head works in the network's unit of return, in which returns are of order 1.
    """

    has_spread = True
    """Whether it predicts more than a mean."""
    remedies: tuple[str, ...] = ()
    """What its user can try if its predictions are off."""

    def __init__(self, features: int, actions: int, start: Tensor, dueling: bool) -> None:
        """`start` [P] is what every action predicts at first."""
        super().__init__()
        self.shape, self.dueling = (actions, len(start)), dueling
        self.linear = nn.Linear(features, (actions + dueling) * len(start))
        with torch.no_grad():
            self.linear.weight *= 0.1
            self.linear.bias.copy_(start.repeat(actions + dueling))

    def forward(self, features: Tensor) -> Tensor:
        """[B, features] to [B, A, P]. Dueling: the state's outputs plus centred advantages."""
        outputs = self.linear(features).view(len(features), -1, self.shape[1])
        if not self.dueling:
            return outputs
        own, advantages = outputs.split([1, self.shape[0]], 1)
        return advantages + (own - advantages.mean(1, keepdim=True))

    @abstractmethod
    def distribution(self, outputs: Tensor, unit: float = 1.0) -> ReturnDistribution:
        """The distributions of `unit` * Z, from [*batch, P]."""

    def means(self, outputs: Tensor) -> Tensor:
        """The mean of each distribution, from [*batch, P] to [*batch]."""
        return self.distribution(outputs).mean

    @abstractmethod
    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """reward + discount * Z', from [B, P], [B] and [B], as the [B, ...] that `loss` takes."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Per-sample losses [B], from [B, P] and their `targets`."""

    @torch.enable_grad()
    def loss_and_slope(
        self, outputs: Tensor, targets: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Losses [B], and the gradient [B, P] of their weighted sum in `outputs`."""
        losses = self.loss(outputs.requires_grad_(), targets)
        return losses.detach(), torch.autograd.grad(losses, outputs, weight)[0]

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """Multiply every predicted return by `factor`, since the unit has changed."""
        for parameter in self.linear.parameters():
            parameter.mul_(factor)

    def prepare(self, low: float, high: float, unit: float | None) -> None:
        """The range that returns seem to have, in units. There is no unit before a reward."""

    def restore_diagnostics(self, saved: dict[str, float]) -> None:
        """Those that are running averages."""

    def notes(self, usual_reward: float) -> list[str]:
        """What its user should know at the end. The reward is in units."""
        return []

    def diagnostics(self) -> dict[str, float]:
        """Of the last `targets`."""
        return {}
