"""Ways to explore besides random actions. They work in the network's unit of return."""

import torch
from torch import Tensor, nn

from rayirl.nn.layers import Trunk
from rayirl.returns.distribution import ReturnDistribution, midpoints
from rayirl.returns.losses import quantile_loss

WIDTHS, QUANTILES = [64, 64], 8


def upper_spread(z: ReturnDistribution) -> Tensor:
    """sqrt of E (Z - median)^2 over the upper half (Mavrin et al., 2019): [*batch]."""
    upper = z.quantiles(0.5 + torch.arange(16, device=z.device) / 32)
    return ((upper - upper[0]).square().mean(0) / 2).sqrt()


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(Trunk([inputs, *WIDTHS]), nn.Linear(WIDTHS[-1], outputs))


class Doubt(nn.Module):
    """Two quantile networks that learn the same targets from different random priors.

    Where they differ, data is lacking; the spread that they share is the env's (Clements et al.,
    2019). Each is a trained network plus a fixed one.
    """

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.trained = nn.ModuleList(_perceptron(features, actions * QUANTILES) for _ in range(2))
        self.priors = nn.ModuleList(_perceptron(features, actions) for _ in range(2))
        self.priors.requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        """[2, B, A, QUANTILES]."""
        pairs = zip(self.trained, self.priors, strict=True)
        return torch.stack(
            [
                own(features).view(len(features), -1, QUANTILES) + prior(features)[..., None]
                for own, prior in pairs
            ]
        )

    def variances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Epistemic, E (y1 - y2)^2 / 2, and aleatoric, cov(y1, y2), over the levels: [B, A]."""
        first, second = both = self(features)
        shared = (both - both.mean(-1, keepdim=True)).prod(0).mean(-1)
        return (first - second).square().mean(-1) / 2, shared.clamp_min(0)

    def disagreement(self, features: Tensor) -> Tensor:
        """[B, A]. Times a standard normal number, it is a draw of the error of the values."""
        first, second = self(features).mean(-1)
        return (first - second) / 2**0.5

    def loss(self, features: Tensor, action: Tensor, targets: Tensor) -> Tensor:
        """`targets` [B, QUANTILES] are sorted."""
        taken = self(features)[:, torch.arange(len(action)), action].flatten(0, 1)
        return quantile_loss(taken, midpoints(QUANTILES, taken), targets.repeat(2, 1)).mean()

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        for network in (*self.trained, *self.priors):
            for parameter in network[-1].parameters():
                parameter.mul_(factor)


class Dynamics(nn.Module):
    """Predicts the change of the features under an action. Its error marks what is new."""

    usual_error: Tensor

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.actions, self.network = actions, _perceptron(features + actions, features)
        self.register_buffer("usual_error", torch.ones(()))

    def errors(self, features: Tensor, action: Tensor, later: Tensor) -> Tensor:
        """[B]"""
        given = torch.cat([features, nn.functional.one_hot(action, self.actions)], 1)
        return (features + self.network(given) - later).norm(dim=1)

    def loss(self, features: Tensor, action: Tensor, later: Tensor) -> Tensor:
        error = self.errors(features, action, later).mean()
        self.usual_error.lerp_(error.detach(), 0.1)
        return error

    def surprise(self, features: Tensor, action: Tensor, later: Tensor) -> Tensor:
        """[B], about 1 for a usual step."""
        return (self.errors(features, action, later) / self.usual_error).clamp_max(10)
