"""Compiled rollouts of an env with a transition table. A policy is asked once for each state."""

from typing import Any

import numpy as np
from numba import njit

from rayirl.cameo.policy import Architecture
from rayirl.cameo.rollouts.outcomes import Outcomes
from rayirl.envs.tabular import Table


class TableRollouts:
    name = "compiled table"

    def __init__(
        self,
        table: Table,
        rows: np.ndarray,
        architecture: Architecture,
        max_steps: int,
        gamma: float,
    ) -> None:
        self.table, self.rows, self.architecture = table, rows, architecture
        self.max_steps, self.gamma = max_steps, float(gamma)
        self.arrays = (
            table.start.cumsum(),
            table.chance.cumsum(-1),
            table.next_state,
            table.reward,
            table.terminated,
        )

    def choices(self, thetas: np.ndarray) -> np.ndarray:
        """[P, S], each policy's action in each state."""
        owners = np.repeat(np.arange(len(thetas)), len(self.rows))
        actions = self.architecture.act(thetas, owners, np.tile(self.rows, (len(thetas), 1)))
        return actions.reshape(len(thetas), -1).astype(int)

    def play(self, thetas: np.ndarray, rng: np.random.Generator, into: Outcomes) -> None:
        _play(
            self.choices(thetas),
            self.rows,
            self.max_steps,
            self.gamma,
            rng,
            self.arrays,
            into.flat(),
        )


@njit(cache=True)
def _draw(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right"))


@njit(cache=True)
def _play(
    choices: np.ndarray,
    rows: np.ndarray,
    max_steps: int,
    gamma: float,
    rng: np.random.Generator,
    table: Any,
    into: Any,
) -> None:
    start, chance, next_state, reward, terminated = table
    returns, lengths, sums, traces = into
    width = rows.shape[1]
    for episode in range(len(returns)):
        policy, state = choices[episode * len(choices) // len(returns)], _draw(start, rng)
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
                _draw(chance[state, action], rng) if chance.shape[2] > 1 else 0,
            )
            returns[episode] += discount * reward[outcome]
            discount *= gamma
            lengths[episode] += 1
            state = next_state[outcome]
            if terminated[outcome]:
                break
        if traces.size:
            traces[episode, lengths[episode], :width] = rows[state]
