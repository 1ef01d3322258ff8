"""The learner of `risk_level: fit`, which keeps its level at the demonstrator's."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayirl.agents.learner import Learner
from rayirl.agents.q_network import QNetwork
from rayirl.envs.solvable import states_of
from rayirl.envs.transitions import Transitions
from rayirl.evaluation.occupancy import distinct_rows
from rayirl.irl.expected_outcomes import Table, entries_of
from rayirl.irl.reward_learner import RewardLearner
from rayirl.irl.risk_level import RiskLevel, fit_risk_level
from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import midpoints
from rayirl.returns.planning import CVaRPlanner

FITS, TRAINING_LEVELS, FINAL_LEVELS = 12, 20, 40
"""The level is fitted so many times in training, and once more on a finer grid at the end."""
MAX_CHOICES, QUANTILES = 5_000, 100
NETWORK_MARGIN = 0.05
"""Widens the interval where the return distributions are a network's."""


class RiskFittingLearner(Learner):
    """Fits the level to the network's return distributions, or with a `table` to exact ones."""

    network: QNetwork

    def __init__(self, *parts: Any, expert: Transitions[np.ndarray], table: Table | None) -> None:
        super().__init__(*parts)
        self.table, self.is_reward_known = table, not isinstance(self.rewards, RewardLearner)
        expert = expert if table else expert[:: math.ceil(len(expert) / MAX_CHOICES)]
        first, state = distinct_rows(expert.obs)
        self.obs = expert.obs[first]
        self.counts = np.zeros((len(self.obs), self.network.head.shape[0]), int)
        np.add.at(self.counts, (state, expert.action), 1)
        self.legal = np.ones_like(self.counts, bool)
        self.legal[state] = True if expert.mask is None else expert.mask

    def _update_on_batch(self, count: int) -> Tensor:
        params = self.params
        period = max(
            params.schedule_steps / params.env_steps_per_update // FITS, params.target_every
        )
        is_due = (self.updates - 1) // period != (self.updates + count - 1) // period
        is_settled = self.table and self.is_reward_known and self.updates
        if is_due and not is_settled:
            level = self.estimate(TRAINING_LEVELS).level
            for network in (self.network, self.updater.target):
                network.risk_level.fill_(level)
        return super()._update_on_batch(count)

    @torch.no_grad()
    def estimate(self, levels: int = FINAL_LEVELS) -> RiskLevel:
        choices = self.counts, self.legal, self.is_reward_known, levels
        if not self.table:
            z = self.network.returns(self.obs)
            atoms = Atoms(z.quantiles(midpoints(QUANTILES, z.mean)).movedim(0, -1).cpu())
            return fit_risk_level(lambda level: atoms, *choices, NETWORK_MARGIN)
        planner = CVaRPlanner(self.table[0], self.params.gamma)
        states = states_of(self.table[1], self.obs)
        reward = torch.tensor(self.table[0].reward, dtype=torch.float32)
        if not self.is_reward_known:
            reward = self.rewards(entries_of(self.table, self.network.device)).cpu().view_as(reward)

        def exact(level: float) -> Atoms:
            z = planner.solve(reward, level)
            return Atoms(z.values[states], z.masses[states])

        return fit_risk_level(exact, *choices)
