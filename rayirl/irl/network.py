"""The reward while it is being learnt."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from rayirl.agents.buffer import Batch
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Reward, RewardInputs
from rayirl.envs.transitions import Transitions
from rayirl.nn.layers import Inputs
from rayirl.nn.weights import weights_of


def as_batch(steps: Transitions, gamma: float, device: torch.device | None = None) -> Batch:
    """Steps in the form of a replay buffer, where a discount of 0 marks a terminal one."""
    batch = {name: torch.tensor(column, device=device) for name, column in vars(steps).items()}
    batch["discount"] = gamma * ~batch.pop("terminated")
    return batch


class Perceptron(nn.ModuleList):
    """ReLU layers from [B, inputs] to [B], which start near 0."""

    def __init__(self, inputs: int, hidden: tuple[int, ...]) -> None:
        layers = [nn.Linear(*pair) for pair in pairwise([inputs, *hidden, 1])]
        for parameter in layers[-1].parameters():
            parameter.data *= 0.1
        super().__init__(layers)

    def forward(self, x: Tensor) -> Tensor:
        first, *rest = self
        x = first(x)
        for layer in rest:
            x = layer(x.relu())
        return x.squeeze(-1)


class RewardNetwork(nn.Module):
    """The torch twin of `Reward`."""

    def __init__(
        self,
        encoding: Encoding,
        actions: Actions,
        sees: RewardInputs,
        hidden: tuple[int, ...],
        gamma: float,
    ) -> None:
        super().__init__()
        self.encoding, self.actions, self.sees, self.gamma = encoding, actions, sees, gamma
        self.choices = (actions.count or 0) if sees == "obs_action" else 0
        self.inputs = Inputs(encoding)
        self.layers = Perceptron(encoding.features + self.choices + 1, hidden)
        self.baseline = 0.0
        self.max_absorbing_factor: float | None = None

    def features(self, batch: Batch) -> Tensor:
        seen = [self.inputs(batch["next_obs" if self.sees == "next_obs" else "obs"])]
        if self.choices:
            seen.append(nn.functional.one_hot(batch["action"], self.choices))
        return torch.cat([*seen, batch["discount"][:, None] == 0], 1)

    def forward(self, batch: Batch) -> Tensor:
        """r [B], within [-1, 1], before the baseline is subtracted."""
        return self.layers(self.features(batch)).tanh()

    def repeats(self, batch: Batch) -> Tensor:
        """c [B]: 1, or for a terminal state 1 / (1 - gamma), up to `max_absorbing_factor`."""
        terminal = min(1 / (1 - self.gamma), self.max_absorbing_factor or math.inf)
        return torch.where(batch["discount"] == 0, terminal, 1.0)

    def worth(self, batch: Batch) -> Tensor:
        return self.absorbing_factor(batch) * (self(batch) - self.baseline).clamp(-1, 1)

    def export(self) -> Reward:
        scaling = weights_of(self.inputs)
        weights = weights_of(self.layers) | {name: scaling[name] for name in ("shift", "gain")}
        return Reward(
            self.encoding,
            self.actions,
            self.sees,
            self.gamma,
            weights,
            baseline=self.baseline,
            max_absorbing_factor=self.max_absorbing_factor,
        )
