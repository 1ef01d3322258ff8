"""Keeps an adversarial reward from rewarding survival alone.

Such a reward is positive on the expert's steps, so a longer episode earns more. An absorbing state
should make up for that, but it multiplies the discriminator's output by 1 / (1 - gamma). The value
of ending then swings by more than all the steps of a short episode earn, while bootstrapped values
follow slowly, and the agent learns to put the end off.
"""

import math

import torch
from torch import Tensor

from rayirl.envs.transitions import Transitions
from rayirl.irl.network import RewardNetwork

BASELINE_STEPS = 1_024
MIN_FACTOR, FACTOR_PER_STEP = 10, 0.2
"""The limit on the absorbing factor: its least value, and its growth with the episodes' length."""
LOW_GAMMA = 1 - 1 / MIN_FACTOR  # Up to here the absorbing factor is small enough.


def steps_per_termination(steps: Transitions[Tensor]) -> float:
    """Return the number of steps for each terminal one, or infinity if there is none."""
    terminations = int(steps.terminated.sum())
    return len(steps) / terminations if terminations else math.inf


def needs_centring(expert: Transitions[Tensor], gamma: float, within: float) -> bool:
    """Return whether gamma is high, and the expert terminates in `within` / (1 - gamma) steps."""
    return gamma > LOW_GAMMA and steps_per_termination(expert) * (1 - gamma) <= within


class Centring:
    """Subtracts the expert's mean reward per step, and limits the absorbing factor.

    The limit grows with the expert's steps per termination. Where the expert seldom or never
    terminates, ending early must cost more than the negative rewards that it avoids.
    """

    def __init__(self, reward: RewardNetwork, expert: Transitions[Tensor]) -> None:
        self.reward = reward
        if (length := steps_per_termination(expert)) < math.inf:
            reward.max_absorbing_factor = max(MIN_FACTOR, FACTOR_PER_STEP * length)
        non_terminal = (~expert.terminated).nonzero()[:, 0]
        order = torch.randperm(len(non_terminal), generator=torch.Generator().manual_seed(0))
        self.steps = expert[non_terminal[order[:BASELINE_STEPS]]]

    @torch.no_grad()
    def update(self) -> None:
        """Set the baseline to the mean reward of the expert's non-terminal steps, if it has any."""
        if len(self.steps):
            self.reward.baseline = self.reward(self.steps).mean()
