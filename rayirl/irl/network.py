"""The reward network, while it is being trained."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Reward, RewardInputs
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays
from rayirl.nn.layers import MLP, ObservationNormalizer
from rayirl.nn.weights import load_weights, weights_of


def scalar_mlp(inputs: int, hidden: tuple[int, ...]) -> MLP:
    """Return a ReLU network with one output, which starts near 0."""
    mlp = MLP(inputs, hidden, 1, layer_norm=False)
    mlp.scale_outputs(0.1)
    return mlp


class RewardNetwork(nn.Module):
    """The trainable form of `Reward`, which `export` returns."""

    is_used: Tensor
    """[F], the inputs that it may depend on."""
    action_scaling: Tensor

    def __init__(
        self,
        encoding: Encoding,
        actions: Actions,
        inputs: RewardInputs,
        hidden: tuple[int, ...],
        gamma: float,
        features: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.encoding, self.actions, self.inputs, self.gamma = encoding, actions, inputs, gamma
        self.action_features = (actions.count or actions.columns) if inputs == "obs_action" else 0
        self.normalizer = ObservationNormalizer(encoding)
        self.layers = scalar_mlp(encoding.features + self.action_features + 1, hidden)
        widths = [1] * encoding.numbers + list(encoding.categories)
        used = np.ones(len(widths), bool) if features is None else features
        used = np.r_[used.repeat(widths), np.ones(self.action_features + 1, bool)]
        self.register_buffer("is_used", torch.from_numpy(used), persistent=False)
        scaling = None if actions.count else torch.tensor(actions.scaling)
        self.register_buffer("action_scaling", scaling, persistent=False)
        self.baseline: Tensor | float = 0.0
        self.max_absorbing_factor: float | None = None

    def features(self, steps: Transitions[Tensor]) -> Tensor:
        """Return the input [B, F]: an observation, any action, and the terminated flag."""
        parts = [self.normalizer(steps.next_obs if self.inputs == "next_obs" else steps.obs)]
        if self.action_features and self.actions.count:
            parts.append(nn.functional.one_hot(steps.action, self.action_features))
        elif self.action_features:
            centre, gain = self.action_scaling
            parts.append(((steps.action - centre) * gain).clamp(-1, 1))
        return torch.cat([*parts, steps.terminated[:, None]], 1) * self.is_used

    def pre_activation(self, steps: Transitions[Tensor]) -> Tensor:
        return self.layers(self.features(steps)).squeeze(-1)

    def forward(self, steps: Transitions[Tensor]) -> Tensor:
        """Return r [B], within [-1, 1], before the baseline is subtracted."""
        return self.pre_activation(steps).tanh()

    def absorbing_factor(self, steps: Transitions[Tensor]) -> Tensor:
        """Return c [B]: 1, or for a terminal step 1 / (1 - gamma), up to `max_absorbing_factor`."""
        terminal = min(1 / (1 - self.gamma), self.max_absorbing_factor or math.inf)
        return torch.where(steps.terminated, terminal, 1.0)

    def rewards(self, steps: Transitions[Tensor]) -> Tensor:
        """Return the rewards [B] that the agent maximises: c * clip(r - baseline, -1, 1)."""
        return self.absorbing_factor(steps) * (self(steps) - self.baseline).clamp(-1, 1)

    def load(self, weights: Arrays) -> None:
        """Load the weights of a `Reward` that `export` gave."""
        layers = dict(weights)
        statistics = {name: layers.pop(name) for name in ("shift", "gain")}
        load_weights(self.layers, layers)
        load_weights(self.normalizer, weights_of(self.normalizer) | statistics)

    def export(self) -> Reward:
        statistics = weights_of(self.normalizer)
        weights = weights_of(self.layers) | {name: statistics[name] for name in ("shift", "gain")}
        weights["0.weight"] *= self.is_used.cpu().numpy()
        spec = (self.encoding, self.actions, self.inputs, self.gamma)
        return Reward(
            *spec,
            weights,
            baseline=float(self.baseline),
            max_absorbing_factor=self.max_absorbing_factor,
        )
