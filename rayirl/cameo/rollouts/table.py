"""Compiled rollouts of an env with a transition table. A policy is run once for each state."""

from dataclasses import dataclass

import numpy as np
from numba import uint64

from rayirl.cameo.policy import Architecture, ArrayTuple
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.envs.tabular import TabularMDP
from rayirl.utils.compiling import njit


@dataclass
class TableRollouts:
    table: TabularMDP
    rows: np.ndarray
    """The encoded observation [S, width] of each state."""
    architecture: Architecture
    max_steps: int
    gamma: float
    name = "compiled table"

    def __post_init__(self) -> None:
        table = self.table
        cdfs = (table.start.cumsum(), table.probability.cumsum(-1))
        self.mdp = (self.rows, *cdfs, table.next_state, table.reward, table.terminated)

    def actions(self, thetas: np.ndarray) -> np.ndarray:
        """Return each policy's action [P, S] in each state."""
        policies = np.repeat(np.arange(len(thetas)), len(self.rows))
        rows, mask = np.tile(self.rows, (len(thetas), 1)), self.table.mask
        masks = None if mask is None else np.tile(mask, (len(thetas), 1))
        actions = self.architecture.act(thetas, policies, rows, masks)
        return actions.reshape(len(thetas), -1).astype(int)

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        _play(self.actions(thetas), seeds, self.mdp, self.max_steps, float(self.gamma), into.flat())


@njit()
def _sample(cdf: np.ndarray, seed: int, step: int) -> int:
    """Sample an index from `cdf`, using SplitMix64 of (seed, step) in place of a generator."""
    x = uint64((seed << 32) + step + 1) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    uniform = ((x ^ (x >> uint64(31))) >> uint64(11)) * 2.0**-53
    return int(np.searchsorted(cdf, uniform * cdf[-1], side="right"))


@njit()
def _play(
    pi: np.ndarray, seeds: np.ndarray, mdp: ArrayTuple, limit: int, gamma: float, into: ArrayTuple
) -> None:
    """Play an episode of up to `limit` steps for each seed. `pi` [P, S] holds the actions."""
    rows, start_cdf, outcome_cdf, next_state, reward, terminated = mdp
    returns, lengths, sums, traces = into
    width = rows.shape[1]
    for episode, seed in enumerate(seeds):
        policy = pi[episode * len(pi) // len(returns)]
        state = _sample(start_cdf, seed, 0)
        discount = 1.0
        for step in range(limit):
            action = policy[state]
            for i in range(width):
                sums[episode, i] += rows[state, i]
                sums[episode, width + i] += abs(rows[state, i])
            sums[episode, -1] += action
            if traces.size:
                traces[episode, step, :width], traces[episode, step, width] = rows[state], action
            cdf = outcome_cdf[state, action]
            outcome = (state, action, _sample(cdf, seed, step + 1) if len(cdf) > 1 else 0)
            returns[episode] += discount * reward[outcome]
            discount *= gamma
            lengths[episode] += 1
            state = next_state[outcome]
            if terminated[outcome]:
                break
        if traces.size:
            traces[episode, lengths[episode], :width] = rows[state]
