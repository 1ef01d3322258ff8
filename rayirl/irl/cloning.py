"""Behavioural cloning: the policy under which the demonstrated actions are most likely."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.masks import best_legal
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.dagger_params import DAggerParams
from rayirl.irl.demo_params import CloningParams
from rayirl.nn.adam import Adam
from rayirl.nn.devices import seeded
from rayirl.nn.layers import MLP, ObservationNormalizer
from rayirl.nn.weights import load_weights, weights_of

MIN_STD = 0.05
"""Relative to the actions' own deviation. A demonstrator with no noise would drive it to 0."""


class PolicyNetwork(nn.Module):
    """Logits of discrete actions, or the mean of a Gaussian over standardised continuous ones."""

    centre: Tensor
    spread: Tensor

    def __init__(self, encoding: Encoding, actions: Actions, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.encoding, self.actions, self.hidden = encoding, actions, hidden
        self.normalizer = ObservationNormalizer(encoding)
        self.trunk = MLP(encoding.features, hidden)
        self.last = nn.Linear(self.trunk.out_features, actions.count or actions.columns)
        if not actions.count:
            self.log_width = nn.Parameter(torch.zeros(actions.columns))
            self.register_buffer("centre", torch.zeros(actions.columns))
            self.register_buffer("spread", torch.ones(actions.columns))

    def forward(self, obs: Tensor) -> Tensor:
        outputs = self.last(self.trunk(self.normalizer(obs)))
        return outputs if self.actions.count else self.centre + self.spread * outputs

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return the log-probability [B] of each action."""
        if self.actions.count:
            return -nn.functional.cross_entropy(self(obs), action, reduction="none")
        std = self.spread * (self.log_width.exp() + MIN_STD)
        return Normal(self(obs), std, validate_args=False).log_prob(action).sum(1)

    @torch.inference_mode()
    def values(self, obs: np.ndarray) -> np.ndarray:
        return self(torch.as_tensor(obs, device=self.last.bias.device)).cpu().numpy()

    def greedy(self, obs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        outputs = self.values(obs)
        return (
            best_legal(outputs, mask) if self.actions.count else outputs.clip(*self.actions.limits)
        )


class OfflineLearner(Protocol):
    def update(self, lr: float) -> float:
        """Take one gradient step, and return its loss."""

    def export(self) -> tuple[PolicyNetwork, Reward | None]: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Cloning:
    def __init__(
        self,
        expert: Transitions[np.ndarray] | None,
        encoding: Encoding,
        actions: Actions,
        params: CloningParams | DAggerParams,
        seed: int,
    ) -> None:
        """A Box's actions are standardised by the `expert`'s, or without any by its bounds."""
        self.params, self.generator = params, torch.Generator().manual_seed(seed)
        with seeded(seed):
            self.network = PolicyNetwork(encoding, actions, params.hidden)
        self.obs, self.action = torch.zeros(0), torch.zeros(0, dtype=torch.long)
        if expert is not None:
            self.add(expert.obs, expert.action)
        if not actions.count:
            sample = self.action if len(self.action) else torch.tensor(actions.limits)
            spread, centre = torch.std_mean(sample, 0, correction=0)
            self.network.centre = centre.nan_to_num(0, 0, 0)
            self.network.spread = spread.nan_to_num(1, 1).clamp_min(1e-6)
        self.optimizer = Adam(self.network.parameters())

    def add(self, obs: np.ndarray, action: np.ndarray) -> None:
        """Add encoded observations, with the expert's action on each."""
        self.network.normalizer.update(new := torch.tensor(obs))
        self.obs = torch.cat([self.obs, new])
        self.action = torch.cat([self.action, torch.tensor(action)])

    def update(self, lr: float) -> float:
        index = torch.randint(len(self.obs), (self.params.batch_size,), generator=self.generator)
        loss = -self.network.log_prob(self.obs[index], self.action[index]).mean()
        self.optimizer.minimize(loss, lr)
        return loss.item()

    def export(self) -> tuple[PolicyNetwork, None]:
        return self.network, None

    def state(self) -> State:
        return {
            "network": weights_of(self.network),
            "optimizer": self.optimizer.state(),
            "generator": self.generator.get_state().numpy(),
        }

    def restore(self, state: State) -> None:
        load_weights(self.network, state["network"])
        self.optimizer.restore(state["optimizer"])
        self.generator.set_state(torch.tensor(state["generator"]))
