"""Return distributions as normalizing flows (chapter 4 of the thesis)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import softplus
from torch.special import ndtri

from rayirl.returns.atoms import Atoms
from rayirl.returns.compiled import CompiledFlow
from rayirl.returns.families.base import ReturnFamily, Scale
from rayirl.returns.flow import Flow, MixtureLayer
from rayirl.returns.kernels import flow as kernels
from rayirl.returns.kernels.flow import LEAK, MIN_SIGMA
from rayirl.returns.losses import cramer_loss, surrogate_loss
from rayirl.returns.strata import Strata, equal_strata, normal_grid, tail_strata

INNER_SCALE = math.sqrt(12)  # A uniform distribution of this width has variance 1.
OUTERMOST_COMPONENT = 2.8  # The largest initial component mean: P(z > 2.8) = 0.3%.


class FlowFamily(ReturnFamily):
    """A normalizing flow. Outputs: K logits, K means, K raw widths per layer; then loc, scale.

    The last layer is `centred`, so that with one layer loc is the mean. A tail can then grow and
    hardly move the common outcomes, whose noisy gradients would otherwise swamp that of a rare one.
    In weights stored in format 1, loc is the middle of the range.
    """

    edges: Tensor
    loss_weights: Tensor
    scaled_outputs = slice(-2, None)

    def __init__(self, components: int, layers: int, quantiles: int) -> None:
        super().__init__()
        self.components, self.layers = components, layers
        self.sizes = [components] * (3 * layers) + [1, 1]
        strata = tail_strata(quantiles)
        self.register_buffer("edges", strata.edges, persistent=False)
        self.register_buffer("loss_weights", strata.loss_weights(), persistent=False)
        self.centred = True  # It is stored as a tensor, but branching on one waits for its device.
        self.register_state_dict_post_hook(_store_centred)
        self.register_load_state_dict_pre_hook(_load_centred)

    @property
    def strata(self) -> Strata:
        return Strata(self.edges)

    def initial_outputs(self) -> Tensor:
        logits, widths = (torch.full((self.components,), x, device="cpu") for x in (0.0, -0.5))
        layers = [torch.cat([logits, mu, widths]) for mu in self._initial_means()]
        return torch.cat([*layers, torch.tensor([0.0, 0.7], device="cpu")])

    def _initial_means(self) -> list[Tensor]:
        """Spread each layer's components over its input, as each learns only outcomes near it."""
        ranges = [OUTERMOST_COMPONENT, *[INNER_SCALE / 2] * (self.layers - 1)]
        return [normal_grid(self.components, outermost) for outermost in ranges]

    def distribution(self, outputs: Tensor, return_scale: Scale = 1.0) -> Flow:
        *parts, loc, scale = outputs.movedim(-1, 0).contiguous().split(self.sizes)
        loc, scale = loc.squeeze(0) * return_scale, scale.squeeze(0).abs() * return_scale
        ends = [(INNER_SCALE, LEAK)] * (len(parts) // 3 - 1) + [(scale, LEAK * return_scale)]
        *inner, last = [
            MixtureLayer(logits.softmax(0), mu, softplus(width) + MIN_SIGMA, 0.0, *end)
            for logits, mu, width, end in zip(
                parts[::3], parts[1::3], parts[2::3], ends, strict=True
            )
        ]
        return Flow([*inner, last._replace(loc=loc - last.mean() if self.centred else loc)])

    def means(self, outputs: Tensor) -> Tensor:
        if self.layers > 1:  # There is no closed form, and `mean`'s quadrature is too slow here.
            return Atoms.approximate(self.distribution(outputs)).mean
        return outputs[..., -2] if self.centred else self.distribution(outputs).mean

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return [B, 2, N]: target quantiles, and the levels tau to predict at.

        Two independent sets of levels are sampled: one for the target, one for the prediction.
        """
        targets = self.strata.sample(2 * len(reward), generator).unflatten(0, (-1, 2))
        return self._with_quantiles(targets.to(reward.dtype), next_outputs, reward, discount)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        y, levels = targets.unbind(1)
        x = self._quantiles(outputs, levels)
        return cramer_loss(x, levels, y, self.strata, self.loss_weights)

    def _with_quantiles(
        self, levels: Tensor, next_outputs: Tensor, reward: Tensor, discount: Tensor
    ) -> Tensor:
        """Return `levels` [B, 2, N], with the target's quantiles in place of the first set."""
        y = reward[:, None] + discount[:, None] * self._quantiles(next_outputs, levels[:, 0])
        return torch.stack([y, levels[:, 1]], 1)

    def _quantiles(self, outputs: Tensor, levels: Tensor) -> Tensor:
        return self.distribution(outputs).icdf(levels.T.contiguous()).T


class OneLayerFlowFamily(FlowFamily):
    """A FlowFamily that runs compiled kernels while it is on a CPU, also within autograd."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not outputs.is_cpu:
            return super().loss(outputs, targets)
        return _CompiledCramer.apply(outputs, partial(self._cramer, targets=targets))

    def compiled(self) -> CompiledFlow | None:
        strata = self.edges.numpy(), self.loss_weights.numpy()
        return CompiledFlow(sum(self.sizes), *strata) if self.centred else None

    def _with_quantiles(
        self, levels: Tensor, next_outputs: Tensor, reward: Tensor, discount: Tensor
    ) -> Tensor:
        if not levels.is_cpu:
            return super()._with_quantiles(levels, next_outputs, reward, discount)
        outputs, *terms = (each.contiguous().numpy() for each in (next_outputs, reward, discount))
        kernels.fill_targets(outputs, self.centred, *terms, levels.flatten(1).numpy())
        return levels

    def _cramer(self, outputs: Tensor, targets: Tensor) -> tuple[np.ndarray, np.ndarray]:
        given = (each.numpy() for each in (targets.flatten(1), self.edges, self.loss_weights))
        return kernels.cramer(outputs.detach().contiguous().numpy(), self.centred, *given)


class _CompiledCramer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, kernel: Callable[[Tensor], Any]) -> Tensor:
        losses, ctx.gradients = kernel(outputs)
        return torch.from_numpy(losses)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.gradients * weights[0].numpy()[:, None]), None


class SurrogateFlowFamily(FlowFamily):
    """The flow with the loss of the thesis's Algorithm 4, which compares densities.

    As published, it gives the tails no special treatment.
    """

    TERMINAL_STD = 0.05  # Section 4.3.6: a terminal reward needs a density, so it is N(r, 0.05).

    def __init__(self, components: int, layers: int, quantiles: int) -> None:
        super().__init__(components, layers, quantiles)
        self.quantiles, self.edges, self.centred = quantiles, equal_strata(quantiles).edges, False

    def _initial_means(self) -> list[Tensor]:
        return [ndtri(equal_strata(self.components).midpoints)] * self.layers

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        z = ndtri(self.strata.sample(len(reward), generator))
        return torch.column_stack([next_outputs, z, reward, discount])

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        next_outputs, z, ends = targets.split([outputs.shape[1], self.quantiles, 2], dim=1)
        flow, next_flow = self.distribution(outputs), self.distribution(next_outputs)
        z, (reward, discount) = z.T.contiguous(), ends.T
        terminal = discount == 0
        discount = discount.masked_fill(terminal, 1.0)
        x = flow.push(z)
        y = reward + torch.where(terminal, self.TERMINAL_STD * z, discount * next_flow.push(z))
        log_q = Normal(reward, torch.full_like(reward, self.TERMINAL_STD), False).log_prob(x)
        if not (terminal.is_cpu and terminal.all()):  # Asking a GPU costs more than the work.
            log_q_bootstrapped = next_flow.log_prob((x - reward) / discount) - discount.log()
            log_q = torch.where(terminal, log_q, log_q_bootstrapped)
        return surrogate_loss(x, y, flow.log_prob_of_pushed(z).exp(), log_q.clamp_min(-60).exp())


def _store_centred(family: FlowFamily, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    weights[f"{prefix}centred"] = torch.tensor(family.centred, device="cpu")


def _load_centred(family: FlowFamily, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Weights of format 1 lack it. Those that only stand for their shapes have no value."""
    stored = weights.pop(f"{prefix}centred", None)
    family.centred = stored is not None and not stored.is_meta and bool(stored)
