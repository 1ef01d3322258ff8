"""Compiled rollouts of an env with a transition table. A policy is asked once for each state."""

from typing import Any

import numpy as np
from numba import uint64

from rayirl.cameo.policy import Architecture
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.envs.tabular import TabularMDP
from rayirl.utils.compiling import njit


class TableRollouts:
    name = "compiled table"

    def __init__(
        self,
        table: TabularMDP,
        rows: np.ndarray,
        architecture: Architecture,
        max_steps: int,
        gamma: float,
    ) -> None:
        self.table, self.rows, self.architecture = table, rows, architecture
        self.max_steps, self.gamma = max_steps, float(gamma)
        self.arrays = (
            table.start.cumsum(),
            table.probability.cumsum(-1),
            table.next_state,
            table.reward,
            table.terminated,
        )

    def choices(self, thetas: np.ndarray) -> np.ndarray:
        """[P, S], each policy's action in each state."""
        owners = np.repeat(np.arange(len(thetas)), len(self.rows))
        actions = self.architecture.act(thetas, owners, np.tile(self.rows, (len(thetas), 1)))
        return actions.reshape(len(thetas), -1).astype(int)

    def play(self, thetas: np.ndarray, seeds: np.ndarray, into: Outcomes) -> None:
        _play(
            self.choices(thetas),
            self.rows,
            self.max_steps,
            self.gamma,
            seeds,
            self.arrays,
            into.flat(),
        )


@njit()
def _draw(cumulative: np.ndarray, seed: int, step: int) -> int:
    """Draw an index by SplitMix64 of the seed and the step, so that no generator is seeded."""
    x = uint64((seed << 32) + step + 1) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    uniform = ((x ^ (x >> uint64(31))) >> uint64(11)) * 2.0**-53
    return int(np.searchsorted(cumulative, uniform * cumulative[-1], side="right"))


@njit()
def _play(
    choices: np.ndarray,
    rows: np.ndarray,
    max_steps: int,
    gamma: float,
    seeds: np.ndarray,
    table: Any,
    into: Any,
) -> None:
    start, probability, next_state, reward, terminated = table
    returns, lengths, sums, traces = into
    width = rows.shape[1]
    for episode, seed in enumerate(seeds):
        policy, state = choices[episode * len(choices) // len(returns)], _draw(start, seed, 0)
        discount = 1.0
        for step in range(max_steps):
            action = policy[state]
            for i in range(width):
                sums[episode, i] += rows[state, i]
                sums[episode, width + i] += abs(rows[state, i])
            sums[episode, -1] += action
            if traces.size:
                traces[episode, step, :width], traces[episode, step, width] = rows[state], action
            outcome = (
                state,
                action,
                _draw(probability[state, action], seed, step + 1)
                if probability.shape[2] > 1
                else 0,
            )
            returns[episode] += discount * reward[outcome]
            discount *= gamma
            lengths[episode] += 1
            state = next_state[outcome]
            if terminated[outcome]:
                break
        if traces.size:
            traces[episode, lengths[episode], :width] = rows[state]
