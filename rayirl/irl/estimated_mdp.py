"""Maximum causal entropy IRL in a transition table that is estimated from the agent's steps."""

from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from rayirl.agents.replay import ReplayBuffer
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.maxent import SoftLikelihood
from rayirl.irl.reward_learner import RewardLearner

MAX_STATES, MAX_ENTRIES, MAX_VALUES = 2_000, 1_000_000, 2**25
"""The most distinct observations, entries of their table, and numbers of replayed observations."""
MIN_REPEATS = 3
"""A table needs so many steps for each distinct observation, on average."""
GROWTH = 1.2
"""The table is estimated again whenever the replay buffer has grown by this factor."""
NO_TABLE = (
    "The reward was learnt from sampled outcomes, which transfers far worse than by planning. "
    f"Planning needs discrete demonstrated actions, risk: mean, and at most {MAX_STATES:,} "
    "distinct observations, which recur."
)
NAME_FEATURES = " Without it, name what matters in reward_features."


def estimate_mdp(steps: Transitions, actions: int) -> tuple[TabularMDP, np.ndarray] | None:
    """Return the empirical MDP of the steps, and each state's observation [S, width].

    An action that was never taken in a state is illegal there, and a state that was never left is
    absorbing. Returns None if the observations seldom repeat, or the table would be too large.
    """
    rows, states = np.unique(np.r_[steps.obs, steps.next_obs], axis=0, return_inverse=True)
    if len(rows) > min(MAX_STATES, len(steps) / MIN_REPEATS):
        return None
    state, next_state = np.split(states, 2)
    seen = np.c_[state * actions + steps.action, next_state, steps.terminated]
    entries, counts = np.unique(seen, axis=0, return_counts=True)
    pair = entries[:, 0]
    outcome = np.arange(len(pair)) - np.searchsorted(pair, pair)
    if len(rows) * actions * (outcome.max() + 1) > MAX_ENTRIES:
        return None
    table = np.zeros((len(rows), actions, outcome.max() + 1, 3), int)
    table[..., 1] = np.arange(len(rows))[:, None, None]
    table[pair // actions, pair % actions, outcome] = np.c_[counts, entries[:, 1:]]
    visits, after, terminated = np.moveaxis(table, -1, 0)
    visits[~visits.any((1, 2)), :, 0] = 1
    probability = visits / visits.sum(-1, keepdims=True).clip(1)
    unknown = np.zeros(after.shape), terminated > 0, np.zeros(len(rows))
    return TabularMDP(probability, after, *unknown, visits.any(-1)), rows


class EstimatedMDPRewardLearner(RewardLearner):
    """Maximises the demonstrated actions' likelihood under the soft-optimal policy of that table.

    Where no table can be estimated, it matches occupancy on sampled steps.
    """

    def __init__(self, *parts: Any, temperature: float | None) -> None:
        """`temperature` is the soft-optimal policy's, or None never to estimate a table."""
        super().__init__(*parts)
        self.temperature, self.estimated_from = temperature, 0
        self.likelihood: SoftLikelihood | None = None
        self.restored: State = {}

    def sampled_loss(self, replay: ReplayBuffer, generator: Generator, decay: float) -> Tensor:
        if self.restored:
            self._estimate(replay, self.restored["estimated_from"])
            if self.likelihood:
                self.likelihood.planner.log_pi = self.restored["log_pi"]
            self.restored = {}
        rows = min(len(replay), MAX_VALUES // self.network.encoding.width)
        if self.temperature and rows > GROWTH * self.estimated_from:
            self._estimate(replay, rows)
        if not (self.likelihood and self.temperature):
            return super().sampled_loss(replay, generator, decay)
        return self.likelihood.surrogate_loss(self.network, self.temperature)

    def _estimate(self, replay: ReplayBuffer, rows: int) -> None:
        """Estimate the table from the demonstrations and the first `rows` replayed steps."""
        both = replay.get(torch.arange(rows, device=replay.ring.device)), self.expert
        own, expert = (each.map(lambda column: column.cpu().numpy()) for each in both)
        found = estimate_mdp(Transitions.join([own, expert]), self.network.actions.count or 0)
        self.likelihood = found and SoftLikelihood(*found, expert, self.params.gamma, replay.device)
        self.estimated_from, self.uses_expected_outcomes = rows, bool(found)

    def notes(self) -> list[str]:
        advice = "" if self.params.reward_features else NAME_FEATURES
        return [] if self.uses_expected_outcomes else [NO_TABLE + advice]

    def state(self) -> State:
        table = self.restored or {
            "estimated_from": self.estimated_from,
            "log_pi": self.likelihood and self.likelihood.planner.log_pi,
        }
        return super().state() | {"table": table}

    def restore(self, state: State, updates: int) -> None:
        super().restore(state, updates)
        self.restored = state["table"] if state["table"]["estimated_from"] else {}
        self.uses_expected_outcomes = state["table"]["log_pi"] is not None
