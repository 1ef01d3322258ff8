"""The head that predicts a flow for each action."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import softplus
from torch.special import ndtri

from rayirl.returns import flow_kernels
from rayirl.returns.distribution import midpoints
from rayirl.returns.flow import Flow, MixtureLayer
from rayirl.returns.flow_kernels import LEAK, MIN_SIGMA
from rayirl.returns.heads.base import Head
from rayirl.returns.losses import cramer_loss, stratified_levels, surrogate_loss
from rayirl.returns.params import FlowParams

INNER_SCALE = math.sqrt(12)  # Gives a layer's output unit variance where it is uniform.


class FlowHead(Head):
    """Per action: K logits, K means and K raw widths for each layer; then loc and scale."""

    def __init__(self, features: int, actions: int, params: FlowParams) -> None:
        # Means that start together miss modes of unequal weight.
        mu = ndtri(midpoints(params.components, torch.zeros(())))
        layer = torch.cat([torch.zeros_like(mu), mu, torch.full_like(mu, -0.5)])
        start = torch.cat([layer.repeat(params.layers), torch.tensor([0.0, 0.7])])
        super().__init__(features, actions, start, params.dueling)
        self.sizes = [params.components] * (3 * params.layers) + [1, 1]
        self.quantiles = params.quantiles

    def distribution(self, outputs: Tensor, unit: float = 1.0) -> Flow:
        *parts, loc, scale = outputs.movedim(-1, 0).contiguous().split(self.sizes)
        loc, scale = loc.squeeze(0), scale.squeeze(0).abs()
        last = (loc, scale, LEAK) if unit == 1 else (loc * unit, scale * unit, LEAK * unit)
        ends = [(0.0, INNER_SCALE, LEAK)] * (len(parts) // 3 - 1) + [last]
        return Flow(
            [
                MixtureLayer(logits.softmax(0), mu, softplus(width) + MIN_SIGMA, *end)
                for logits, mu, width, end in zip(
                    parts[::3], parts[1::3], parts[2::3], ends, strict=True
                )
            ]
        )

    def means(self, outputs: Tensor) -> Tensor:
        flow = self.distribution(outputs)
        if len(flow.layers) == 1:
            return flow.mean
        # Deeper flows have no closed-form mean, and `mean`'s fine quadrature is too slow here.
        return flow.quantiles(midpoints(2 * self.quantiles, outputs)).mean(0)

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        """[B, 3, N]: the target's quantiles, the levels at which to take the loss, and their z."""
        levels = self._levels(2 * len(reward), generator, reward.device)
        (_, levels), (z_later, z) = levels.chunk(2), ndtri(levels).chunk(2)
        y = reward[:, None] + discount[:, None] * self._push(next_outputs, z_later)
        return torch.stack([y, levels, z], 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        y, levels, z = targets.unbind(1)
        return cramer_loss(self._push(outputs, z), levels, y)

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        self.linear.weight.view(-1, self.shape[1], self.linear.in_features)[:, -2:] *= factor
        self.linear.bias.view(-1, self.shape[1])[:, -2:] *= factor

    def _push(self, outputs: Tensor, z: Tensor) -> Tensor:
        return self.distribution(outputs).push(z.T.contiguous()).T

    def _levels(self, batch: int, generator: torch.Generator, device: torch.device) -> Tensor:
        return stratified_levels(batch, self.quantiles, generator).to(device)


class CompiledFlowHead(FlowHead):
    """A one-layer FlowHead that takes the compiled kernels while it is on a CPU."""

    def values(self, outputs: Tensor) -> Tensor:
        if not outputs.is_cpu:
            return super().values(outputs)
        rows = outputs.detach().numpy().reshape(-1, outputs.shape[-1])
        return torch.from_numpy(flow_kernels.means(rows).reshape(outputs.shape[:-1]))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (_CompiledCramer.apply if outputs.is_cpu else super().loss)(outputs, targets)

    def loss_and_slope(
        self, outputs: Tensor, targets: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not outputs.is_cpu:
            return super().loss_and_slope(outputs, targets, weight)
        losses, slopes = flow_kernels.cramer(outputs.numpy(), targets.numpy())
        return torch.from_numpy(losses), torch.from_numpy(slopes * weight.numpy()[:, None])

    def _push(self, outputs: Tensor, z: Tensor) -> Tensor:
        if not outputs.is_cpu:
            return super()._push(outputs, z)
        return torch.from_numpy(flow_kernels.push(outputs.numpy(), z.numpy()))


class _CompiledCramer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, targets: Tensor) -> Tensor:
        losses, ctx.gradients = flow_kernels.cramer(outputs.detach().numpy(), targets.numpy())
        return torch.from_numpy(losses)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.gradients * weights[0].numpy()[:, None]), None


class SurrogateFlowHead(FlowHead):
    """The same flow under the thesis's loss, which compares densities (Algorithm 4)."""

    FINAL_STD = 0.05  # Section 4.3.6: a final reward needs a density, so it is N(r, 0.05).

    def targets(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, generator: torch.Generator
    ) -> Tensor:
        z = ndtri(self._levels(len(reward), generator, reward.device))
        return torch.column_stack([next_outputs, z, reward, discount])

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        next_outputs, z, ends = targets.split([outputs.shape[1], self.quantiles, 2], dim=1)
        flow, later = self.distribution(outputs), self.distribution(next_outputs)
        z, (reward, discount) = z.T.contiguous(), ends.T
        final = discount == 0
        discount = discount.masked_fill(final, 1.0)
        x = flow.push(z)
        y = reward + torch.where(final, self.FINAL_STD * z, discount * later.push(z))
        log_q = Normal(reward, self.FINAL_STD, validate_args=False).log_prob(x)
        if not final.all():
            log_q_later = later.log_prob((x - reward) / discount) - discount.log()
            log_q = torch.where(final, log_q, log_q_later)
        return surrogate_loss(x, y, flow.log_prob_of_pushed(z).exp(), log_q.clamp_min(-60).exp())


def flow_head(features: int, actions: int, params: FlowParams) -> FlowHead:
    if params.loss == "surrogate":
        return SurrogateFlowHead(features, actions, params)
    return (CompiledFlowHead if params.layers == 1 else FlowHead)(features, actions, params)
