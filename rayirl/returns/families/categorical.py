"""Probabilities on a fixed grid of returns (Bellemare et al., 2017)."""

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from rayirl.returns.atoms import Atoms
from rayirl.returns.compiled import CompiledCategorical
from rayirl.returns.families.base import ReturnFamily, Scale
from rayirl.returns.kernels import atoms as kernels
from rayirl.returns.losses import project

MAX_CLIPPED_MASS, MAX_REWARDS_PER_ATOM = 0.01, 5
AVERAGING_WINDOW = 4_096
"""The number of targets over which the clipped mass is averaged."""


class CategoricalFamily(ReturnFamily):
    support: Tensor
    clipped: Tensor
    scaled_outputs = slice(0)  # The outputs are logits, and the support holds the returns.
    remedies = ("set v_min and v_max to the range of the returns", "use flow_dqn")

    def __init__(self, atoms: int, v_min: float | None, v_max: float | None) -> None:
        super().__init__()
        self.bounds = (v_min, v_max)
        self.register_buffer("support", torch.linspace(-1, 1, atoms))
        self.register_buffer("clipped", torch.zeros(()), persistent=False)

    def initial_outputs(self) -> Tensor:
        return torch.zeros_like(self.support)

    def set_range(self, low: float, high: float, return_scale: float | None) -> None:
        """Spread the support from `low` to `high`, except where the user gave a bound."""
        width = high - low
        v_min, v_max = (
            (end and end / return_scale for end in self.bounds) if return_scale else (None, None)
        )
        low = min(low, v_max - width) if v_max is not None and v_max <= low else low
        low = low if v_min is None else v_min
        high = v_max if v_max is not None else high if high > low else low + width
        self.support.copy_(torch.linspace(low, high, len(self.support)))

    def distribution(self, outputs: Tensor, return_scale: Scale = 1.0) -> Atoms:
        return Atoms(return_scale * self.support, outputs.softmax(-1))

    def means(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.support

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        support, masses = self.support, next_outputs.softmax(-1)
        values = reward[:, None] + discount[:, None] * support
        slack = (support[1] - support[0]) * 1e-3
        outside = (values < support[0] - slack) | (values > support[-1] + slack)
        self.clipped.lerp_((masses * outside).sum(1).mean(), min(len(reward) / AVERAGING_WINDOW, 1))
        if not support.is_cpu:
            return project(values, masses, support)
        return torch.from_numpy(kernels.project(values.numpy(), masses.numpy(), support.numpy()))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return kl_div(outputs.log_softmax(-1), targets, reduction="none").sum(-1)

    def compiled(self) -> CompiledCategorical:
        return CompiledCategorical(self.support.numpy())

    def rescale(self, factor: float) -> None:
        self.support *= factor

    def diagnostics(self) -> dict[str, Tensor]:
        return {"clipped_mass": self.clipped}

    def restore_diagnostics(self, saved: dict[str, float]) -> None:
        self.clipped.fill_(saved.get("clipped_mass", 0.0))

    def notes(self, typical_reward: float) -> list[str]:
        if self.clipped > MAX_CLIPPED_MASS:
            return [
                f"Over {MAX_CLIPPED_MASS:.0%} of the targets' mass is clipped "
                "(train/clipped_mass): v_min and v_max are too narrow. Widen them."
            ]
        if self.support[1] - self.support[0] > MAX_REWARDS_PER_ATOM * typical_reward:
            return [
                f"The atoms are over {MAX_REWARDS_PER_ATOM} typical rewards apart. Set v_min and "
                "v_max to the range of returns that matters, or raise atoms."
            ]
        return []
