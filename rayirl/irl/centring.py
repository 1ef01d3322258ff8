"""Keeps an adversarial reward from paying the agent for survival alone.

Such a reward is positive on the expert's steps, so a longer episode earns more. An absorbing state
should make up for that, but it multiplies the discriminator's output by 1 / (1 - gamma). The value
of ending then swings by more than all the steps of a short episode earn, while bootstrapped values
follow slowly, and the agent learns to put the end off.
"""

import math

import torch

from rayirl.agents.buffer import Batch
from rayirl.irl.network import RewardNetwork

BASELINE_STEPS = 1_024
MIN_REPEATS, REPEATS_PER_STEP = 10, 0.2
LOW_GAMMA = 1 - 1 / MIN_REPEATS  # Up to here the absorbing state's factor is small enough.


def steps_per_termination(steps: Batch) -> float:
    """Return the number of steps for each terminal one, or infinity if there is none."""
    terminations = int((steps["discount"] == 0).sum())
    return len(steps["discount"]) / terminations if terminations else math.inf


def needs_centring(expert: Batch, gamma: float, within: float) -> bool:
    """Return whether gamma is high, and the expert terminates in `within` / (1 - gamma) steps."""
    return gamma > LOW_GAMMA and steps_per_termination(expert) * (1 - gamma) <= within


class Centring:
    """Subtracts the expert's mean reward per step, and limits the weight of a terminal step.

    The limit grows with the expert's steps per termination. Where the expert seldom or never
    terminates, ending early must cost more than the negative rewards that it avoids.
    """

    def __init__(self, reward: RewardNetwork, expert: Batch) -> None:
        self.reward = reward
        if (length := steps_per_termination(expert)) < math.inf:
            reward.max_absorbing_factor = max(MIN_REPEATS, REPEATS_PER_STEP * length)
        rows = expert["discount"].nonzero()[:, 0]
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
        self.steps = {name: column[rows[order[:BASELINE_STEPS]]] for name, column in expert.items()}

    @torch.no_grad()
    def update(self) -> None:
        """Set the baseline to the mean reward of the expert's non-terminal steps, if it has any."""
        if len(self.steps["obs"]):
            self.reward.baseline = float(self.reward(self.steps).mean())
