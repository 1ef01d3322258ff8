"""The objectives that train a reward: each is a loss of `losses.py`, and what it is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.agents.network import Network
from rayirl.envs.learnt_reward import RewardInputs
from rayirl.envs.transitions import Transitions
from rayirl.irl import losses
from rayirl.irl.losses import Pair
from rayirl.irl.network import RewardNetwork
from rayirl.returns.distribution import midpoints

QUANTILES = 16
MIN_LOG_PI = -5
"""A floor on log pi per entry of an action, since exploration takes some that pi rules out."""


@dataclass(frozen=True)
class RewardBatch:
    """The agent's transitions, then as many of the expert's. Methods evaluate networks on them."""

    steps: Transitions[Tensor]
    reward_network: RewardNetwork
    q_network: Network
    potential: nn.Module | None
    discounts: Tensor | None = None
    """[windows, length], if the steps are windows of consecutive ones."""

    @cached_property
    def r(self) -> Tensor:
        return self.reward_network(self.steps)

    def reward(self) -> Pair:
        """Return r, within [-1, 1]."""
        return Pair.split(self.r)

    def absorbing_factor(self) -> Pair:
        """Return c: 1, or up to 1 / (1 - gamma) at a terminal step."""
        return Pair.split(self.reward_network.absorbing_factor(self.steps))

    def window_returns(self) -> Pair:
        """Return each window's discounted return, over the sum of its weights: within [-1, 1]."""
        assert self.discounts is not None
        weights = self.discounts * self.absorbing_factor().both.view_as(self.discounts)
        return Pair.split((weights * self.r.view_as(weights)).sum(1) / weights.sum(1))

    def features(self) -> Pair:
        return Pair.split(self.reward_network.features(self.steps))

    def logit(self) -> Pair:
        """Return the logit of the discriminator D whose reward is r = 2 D - 1."""
        return Pair.split(2 * self.reward_network.pre_activation(self.steps))

    def advantage(self) -> Pair:
        """Return c r + gamma h(s') - h(s), with h the shaping potential."""
        assert self.potential
        normalize, steps = self.reward_network.normalizer, self.steps
        h = self.potential(normalize(steps.obs)).squeeze(-1)
        next_h = self.potential(normalize(steps.next_obs)).squeeze(-1)
        return Pair.split(self._bellman_target(next_h) - h)

    @torch.no_grad()
    def log_pi(self, temperature: float) -> Pair:
        """Return each action's log-probability, under softmax(Q / temperature) or the actor."""
        steps = self.steps
        log_pi = self.q_network.log_pi(steps.obs, steps.action, steps.mask, temperature)
        return Pair.split(log_pi.clamp_min(MIN_LOG_PI * self.reward_network.actions.columns))

    def return_quantiles(self) -> tuple[Pair, Pair]:
        """Return the quantiles [B, N] of Z(s, a), and those of its greedy Bellman target."""
        network, steps = self.q_network, self.steps
        with torch.no_grad():
            outputs = network.outputs(steps.obs, steps.action)
            chosen = outputs, network.greedy_outputs(steps.next_obs, steps.next_mask)
            scale, levels = network.return_scale, midpoints(QUANTILES, outputs)
            z, next_z = (network.family.distribution(x, scale).quantiles(levels) for x in chosen)
        return Pair.split(z.T), Pair.split(self._bellman_target(next_z).T)

    def _bellman_target(self, next_values: Tensor) -> Tensor:
        discount = self.reward_network.gamma * ~self.steps.terminated
        return self.reward_network.rewards(self.steps) + discount * next_values


@dataclass(frozen=True)
class Objective:
    loss: Callable[[RewardBatch], Tensor]
    inputs: RewardInputs = "next_obs"
    """What the reward depends on."""
    shaped: bool = False
    """Whether a shaping potential is trained beside the reward."""
    reads_policy: bool = False
    """Whether the loss depends on the agent's policy in the demonstrated states."""
    reads_episodes: bool = False
    """Whether the loss is on windows of consecutive steps."""
    centred_within: float = 0
    """`Centring` applies if the expert terminates within this many times 1 / (1 - gamma) steps."""
    gradient: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """The loss's gradient by the reward's pre-activation, for compiled training on a CPU."""


OCCUPANCY = Objective(
    lambda batch: losses.occupancy_loss(batch.reward(), batch.absorbing_factor()),
    gradient=losses.occupancy_gradient,
)
DOMINANCE = Objective(
    lambda batch: losses.dominance_loss(batch.window_returns(), batch.reward()), reads_episodes=True
)
BELLMAN_GAP = Objective(
    lambda batch: losses.bellman_gap_loss(*batch.return_quantiles()), reads_policy=True
)
GAIL = Objective(
    lambda batch: losses.gail_loss(batch.logit(), batch.absorbing_factor().both),
    "obs_action",
    centred_within=math.inf,
    gradient=losses.gail_gradient,
)
# On longer episodes WAIL has little survival bias, and centring harms it.
WAIL = Objective(
    lambda batch: losses.wail_loss(batch.reward(), batch.absorbing_factor(), batch.features()),
    "obs_action",
    centred_within=0.25,
)


def airl(temperature: float) -> Objective:
    return Objective(
        lambda batch: losses.airl_loss(batch.advantage(), batch.log_pi(temperature), temperature),
        shaped=True,
        reads_policy=True,
    )


def gcl(temperature: float) -> Objective:
    return Objective(
        lambda batch: losses.gcl_loss(
            batch.reward(), batch.absorbing_factor(), batch.log_pi(temperature), temperature
        ),
        reads_policy=True,
        centred_within=math.inf,
    )
