"""Exact evaluation in a tabular MDP: of a policy, and of the policy that a reward makes optimal."""

from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from rayirl.envs.learnt_reward import Reward
from rayirl.envs.solvable import relabel, states_of
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.irl.distances import Coverage

ACTION_NOISE, MAX_NOISY_ENTRIES = 0.2, 2_000_000


class TabularBenchmark:
    """Discounted returns under a table's own reward, where 0 is random play and 1 optimal."""

    def __init__(self, table: TabularMDP, state_obs: np.ndarray, gamma: float) -> None:
        self.table, self.state_obs, self.gamma = table, state_obs, gamma
        self.random = table.start_value(gamma, _uniform(table.legal))
        self.span = table.start_value(gamma) - self.random

    def score(self, policy: np.ndarray) -> float:
        """Return the normalised return of a policy, or NaN if every policy has the same return."""
        advantage = self.table.start_value(self.gamma, policy) - self.random
        return advantage / self.span if self.span > 1e-9 * abs(self.random) else np.nan

    def replanned(self, table: TabularMDP) -> float:
        """Return the score of the optimal policy for another reward, with ties split evenly."""
        return self.score(_uniform(table.optimal_actions(self.gamma)))

    def relabelled(self, reward: Reward) -> TabularMDP:
        return relabel(self.table, self.state_obs, reward, self.gamma)

    def with_noisy_actions(self) -> "TabularBenchmark | None":
        """Return other dynamics, in which a random action at times replaces the chosen one."""
        table, (states, actions, _) = self.table, self.table.probability.shape
        if table.probability.size * actions > MAX_NOISY_ENTRIES:
            return None

        def for_all(array: np.ndarray) -> np.ndarray:
            return np.repeat(array.reshape(states, 1, -1), actions, axis=1)

        taken = (1 - ACTION_NOISE) * np.eye(actions) + ACTION_NOISE * _uniform(table.legal)[:, None]
        taken *= table.legal[..., None]
        probability = (taken[..., None] * table.probability[:, None]).reshape(states, actions, -1)
        rest = {name: for_all(vars(table)[name]) for name in ("next_state", "reward", "terminated")}
        noisy = replace(table, probability=probability, **rest)
        return TabularBenchmark(noisy, self.state_obs, self.gamma)

    def agreement(self, policy: np.ndarray, expert: Transitions) -> float:
        """Return the fraction of demonstrated states where `policy` [S] acts as demonstrated."""
        states = states_of(self.state_obs, expert.obs)
        return len(np.unique(states[policy[states] == expert.action])) / len(np.unique(states))

    def state_rewards(self, reward: Reward) -> np.ndarray:
        """Return the mean r [S] of the steps into each state, or NaN where there are none."""
        table, used = self.table, self.table.reachable_entries()
        factor = np.where(table.terminated, reward.absorbing_factor(self.gamma), 1)
        step_rewards = self.relabelled(reward).reward / factor
        return self._mean_by_next_state(step_rewards, used)

    def rank(self, reward: Reward) -> float:
        """Return Spearman's correlation, over states, of r with the true value of entering."""
        table, used = self.table, self.table.reachable_entries()
        next_value = table.values(table.q_values(self.gamma))[table.next_state] * ~table.terminated
        value = self._mean_by_next_state(table.reward + self.gamma * next_value, used).round(12)
        pairs = np.stack([self.state_rewards(reward), value])[:, np.isfinite(value)]
        return float(spearmanr(*pairs).statistic) if np.ptp(pairs, axis=1).all() else np.nan

    def distances(self, table: TabularMDP) -> dict[str, float]:
        coverage, used = Coverage.of_table(self.table, self.gamma), self.table.reachable_entries()
        rewards = (self.table.reward[used], table.reward[used])
        return {"irl/epic": coverage.epic(*rewards), "irl/starc": coverage.starc(*rewards)}

    def _mean_by_next_state(self, values: np.ndarray, used: np.ndarray) -> np.ndarray:
        arrivals, probability = self.table.next_state[used], self.table.probability[used]
        total = np.bincount(arrivals, probability * values[used], len(self.state_obs))
        mass = np.bincount(arrivals, probability, len(self.state_obs))
        return total / np.where(mass > 0, mass, np.nan)


def _uniform(mask: np.ndarray) -> np.ndarray:
    """Return the policy [S, A] that takes each of the actions in `mask` equally often."""
    return mask / mask.sum(1, keepdims=True)
