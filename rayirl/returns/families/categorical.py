"""Probabilities on a fixed grid of returns (Bellemare et al., 2017)."""

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from rayirl.agents.params import C51Params
from rayirl.returns.atoms import Atoms
from rayirl.returns.families.base import Head
from rayirl.returns.losses import project

MAX_CLIPPED, COARSEST, REMEMBERED_STEPS = 0.01, 5, 4_096


class CategoricalHead(Head):
    support: Tensor
    remedies = ("set v_min and v_max to the range of the returns", "use flow_dqn")

    def __init__(self, features: int, actions: int, params: C51Params) -> None:
        super().__init__(features, actions, torch.zeros(params.atoms), params.dueling)
        self.given = (params.v_min, params.v_max)
        self.register_buffer("support", torch.linspace(-1, 1, params.atoms))
        self.clipped = 0.0

    def prepare(self, low: float, high: float, unit: float | None) -> None:
        width = high - low
        v_min, v_max = (None if end is None or unit is None else end / unit for end in self.given)
        low = min(low, v_max - width) if v_max is not None and v_max <= low else low
        low = low if v_min is None else v_min
        high = v_max if v_max is not None else high if high > low else low + width
        self.support.copy_(torch.linspace(low, high, len(self.support)))

    def distribution(self, outputs: Tensor, unit: float = 1.0) -> Atoms:
        return Atoms(unit * self.support, outputs.softmax(-1))

    def means(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.support

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        support, masses = self.support, next_outputs.softmax(-1)
        values = reward[:, None] + discount[:, None] * support
        slack = (support[1] - support[0]) * 1e-3
        outside = (values < support[0] - slack) | (values > support[-1] + slack)
        clipped = float((masses * outside).sum(1).mean())
        self.clipped += (clipped - self.clipped) * min(len(reward) / REMEMBERED_STEPS, 1)
        return project(values, masses, support)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return kl_div(outputs.log_softmax(-1), targets, reduction="none").sum(-1)

    def rescale(self, factor: float) -> None:
        self.support *= factor

    def diagnostics(self) -> dict[str, float]:
        return {"clipped_mass": self.clipped}

    def restore_diagnostics(self, saved: dict[str, float]) -> None:
        self.clipped = saved.get("clipped_mass", 0.0)

    def notes(self, usual_reward: float) -> list[str]:
        if self.clipped > MAX_CLIPPED:
            return [
                f"Over {MAX_CLIPPED:.0%} of the targets' mass is clipped (train/clipped_mass): "
                "v_min and v_max are too narrow. Widen them."
            ]
        if self.support[1] - self.support[0] > COARSEST * usual_reward:
            return [
                f"The atoms are over {COARSEST} usual rewards apart. Set v_min and v_max to the "
                "range of returns that matters, or raise atoms."
            ]
        return []
