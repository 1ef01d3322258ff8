"""Evidence from a transition table: exact returns of a policy, and of planning for a reward."""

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

    def __init__(self, table: TabularMDP, rows: np.ndarray, gamma: float) -> None:
        self.table, self.rows, self.gamma = table, rows, gamma
        pairs = table.probability.shape[:2]
        self.random = table.start_value(gamma, np.full(pairs, 1 / pairs[1]))
        self.span = table.start_value(gamma) - self.random

    def score(self, policy: np.ndarray) -> float:
        """NaN where every policy earns the same."""
        gain = self.table.start_value(self.gamma, policy) - self.random
        return gain / self.span if self.span > 1e-9 * abs(self.random) else np.nan

    def replanned(self, table: TabularMDP) -> float:
        """The score of the policy that is optimal for another reward, with ties split evenly."""
        q = table.q_values(self.gamma)
        best = q >= q.max(1, keepdims=True) - 1e-9 * np.abs(q).max()
        return self.score(best / best.sum(1, keepdims=True))

    def labelled(self, reward: Reward) -> TabularMDP:
        return relabel(self.table, self.rows, reward, self.gamma)

    def with_noisy_actions(self) -> "TabularBenchmark | None":
        """Other dynamics for any table: at times a random action is taken for the chosen one."""
        table, (states, actions, _) = self.table, self.table.probability.shape
        if table.probability.size * actions > MAX_NOISY_ENTRIES:
            return None

        def for_all(array: np.ndarray) -> np.ndarray:
            return np.repeat(array.reshape(states, 1, -1), actions, axis=1)

        taken = (1 - ACTION_NOISE) * np.eye(actions) + ACTION_NOISE / actions
        probability = (taken[:, :, None] * table.probability[:, None]).reshape(states, actions, -1)
        rest = {
            name: for_all(getattr(table, name)) for name in ("next_state", "reward", "terminated")
        }
        return TabularBenchmark(
            replace(table, probability=probability, **rest), self.rows, self.gamma
        )

    def agreement(self, policy: np.ndarray, expert: Transitions) -> float:
        """The share of demonstrated states in which `policy` [S] takes a demonstrated action."""
        states = states_of(self.rows, expert.obs)
        return len(np.unique(states[policy[states] == expert.action])) / len(np.unique(states))

    def state_rewards(self, reward: Reward) -> np.ndarray:
        """[S]: the mean r of the steps into each state, or NaN where there are none."""
        table, used = self.table, self.table.reachable_entries()
        repeats = np.where(table.terminated, reward.absorbing_factor(self.gamma), 1)
        rates = self.labelled(reward).reward / repeats
        return self._by_arrival(rates, used)

    def rank(self, reward: Reward) -> float:
        """Spearman's correlation, over states, of r with the true worth of arriving there."""
        table, used = self.table, self.table.reachable_entries()
        later = table.q_values(self.gamma).max(1)[table.next_state] * ~table.terminated
        worth = self._by_arrival(table.reward + self.gamma * later, used).round(12)
        pairs = np.stack([self.state_rewards(reward), worth])[:, np.isfinite(worth)]
        return float(spearmanr(*pairs).statistic) if np.ptp(pairs, axis=1).all() else np.nan

    def distances(self, table: TabularMDP) -> dict[str, float]:
        coverage, used = Coverage.of_table(self.table, self.gamma), self.table.reachable_entries()
        rewards = (self.table.reward[used], table.reward[used])
        return {"irl/epic": coverage.epic(*rewards), "irl/starc": coverage.starc(*rewards)}

    def _by_arrival(self, values: np.ndarray, used: np.ndarray) -> np.ndarray:
        arrivals, probability = self.table.next_state[used], self.table.probability[used]
        total, mass = (
            np.bincount(arrivals, w, len(self.rows))
            for w in (probability * values[used], probability)
        )
        return total / np.where(mass > 0, mass, np.nan)
