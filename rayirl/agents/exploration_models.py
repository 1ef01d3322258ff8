"""The networks that exploration trains beside the Q-network. They predict scaled returns."""

import torch
from torch import Tensor, nn

from rayirl.nn.layers import MLP, chosen
from rayirl.returns.distribution import midpoints
from rayirl.returns.losses import quantile_loss

HIDDEN, QUANTILES = (64, 64), 8


class PriorEnsemble(nn.Module):
    """Two quantile networks that learn the same targets, each added to a fixed random prior.

    Their difference estimates the epistemic uncertainty, and the spread that they share the
    aleatoric one (Clements et al., 2019).
    """

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.trained = nn.ModuleList(MLP(features, HIDDEN, actions * QUANTILES) for _ in range(2))
        self.priors = nn.ModuleList(MLP(features, HIDDEN, actions) for _ in range(2))
        self.priors.requires_grad_(False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return both members' quantiles, [2, B, A, QUANTILES]."""
        members = [
            trained(inputs).view(len(inputs), -1, QUANTILES) + prior(inputs)[..., None]
            for trained, prior in zip(self.trained, self.priors, strict=True)
        ]
        return torch.stack(members)

    def variances(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the epistemic variance E(y1 - y2)^2 / 2 and the aleatoric cov(y1, y2): [B, A]."""
        first, second = both = self(inputs)
        covariance = (both - both.mean(-1, keepdim=True)).prod(0).mean(-1)
        return (first - second).square().mean(-1) / 2, covariance.clamp_min(0)

    def disagreement(self, inputs: Tensor) -> Tensor:
        """Return the difference [B, A] of the members' means, scaled to one member's error."""
        first, second = self(inputs).mean(-1)
        return (first - second) / 2**0.5

    def loss(self, inputs: Tensor, action: Tensor, targets: Tensor) -> Tensor:
        """Return the members' mean quantile loss against sorted `targets` [B, QUANTILES]."""
        taken = chosen(self(inputs).flatten(0, 1), action.repeat(2))
        return quantile_loss(taken, midpoints(QUANTILES, taken), targets.repeat(2, 1)).mean()

    def rescale(self, factor: float) -> None:
        for member in self.modules():
            if isinstance(member, MLP):
                member.scale_outputs(factor)


class DynamicsModel(nn.Module):
    """Predicts the next normalised observation. Its error is large on unfamiliar transitions."""

    mean_error: Tensor

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.actions, self.mlp = actions, MLP(features + actions, HIDDEN, features)
        self.register_buffer("mean_error", torch.ones(()))

    def errors(self, inputs: Tensor, action: Tensor, next_inputs: Tensor) -> Tensor:
        """Return the Euclidean error [B] of each prediction."""
        change = self.mlp(torch.cat([inputs, nn.functional.one_hot(action, self.actions)], 1))
        return (inputs + change - next_inputs).norm(dim=1)

    def loss(self, inputs: Tensor, action: Tensor, next_inputs: Tensor) -> Tensor:
        """Return the mean error, and add it to the running average."""
        error = self.errors(inputs, action, next_inputs).mean()
        self.mean_error.lerp_(error.detach(), 0.1)
        return error

    def surprise(self, inputs: Tensor, action: Tensor, next_inputs: Tensor) -> Tensor:
        """Return the errors [B] relative to their running average, up to 10."""
        return (self.errors(inputs, action, next_inputs) / self.mean_error).clamp_max(10)
