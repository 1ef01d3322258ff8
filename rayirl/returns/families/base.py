"""What a family of return distributions provides: a distribution, a Bellman target and a loss."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from rayirl.returns.compiled import CompiledFamily
from rayirl.returns.distribution import ReturnDistribution

MAX_SCALED_RETURN = 5
"""Networks predict return / return_scale, where return_scale = largest absolute return / this."""
Scale = Tensor | float
"""In training a return scale stays a tensor, since reading it would wait for the device."""


class ReturnFamily(nn.Module, ABC):
    """Interprets P outputs of a network as a distribution of scaled returns.

    The network's layers are not part of it, so one family serves any kind of critic.
    """

    is_distributional = True
    """Whether it predicts more than a mean."""
    scaled_outputs = slice(None)
    """The outputs that are proportional to the return, and so change with the return scale."""
    remedies: tuple[str, ...] = ()
    """What a user can try if its predictions are off."""

    @abstractmethod
    def initial_outputs(self) -> Tensor:
        """Return the outputs [P] that an untrained network should give."""

    @abstractmethod
    def distribution(self, outputs: Tensor, return_scale: Scale = 1.0) -> ReturnDistribution:
        """Return the distributions of `return_scale` * Z that outputs [*batch, P] describe."""

    def means(self, outputs: Tensor) -> Tensor:
        """Return the mean [*batch] of each distribution, from outputs [*batch, P]."""
        return self.distribution(outputs).mean

    @abstractmethod
    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return the Bellman targets, reward + discount * Z', in the form that `loss` takes.

        `next_outputs` is [B, P], `reward` and `discount` are [B], and the result is [B, ...].
        """

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the per-sample losses [B] of outputs [B, P] against their `targets`."""

    def compiled(self) -> CompiledFamily | None:
        """Return its form for compiled training on a CPU. Without one, autograd trains it.

        A subclass that changes `loss` or `means` must override this too.
        """
        return None

    def build(self) -> None:
        """Create any layers of the family's own. The network calls this after creating its own."""

    def rescale(self, factor: float) -> None:
        """Multiply by `factor` any returns that the family itself holds, such as a support."""

    def set_range(self, low: float, high: float, return_scale: float | None) -> None:
        """Adapt to the expected range of scaled returns. Before any reward, the scale is None."""

    def diagnostics(self) -> dict[str, Tensor]:
        """Return statistics of the recent targets, which are logged as `train/NAME`."""
        return {}

    def restore_diagnostics(self, saved: dict[str, float]) -> None:
        """Continue any running averages from a checkpoint's `diagnostics`."""

    def notes(self, typical_reward: float) -> list[str]:
        """Return warnings for the end of training, given the median size of a scaled reward."""
        return []
