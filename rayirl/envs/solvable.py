"""An env's transition table, seen through the wrappers that keep it solvable."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from rayirl.envs.encoding import Encoding
from rayirl.envs.grids import RowCol
from rayirl.envs.learnt_reward import Relabelled, Reward
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.envs.wrapping import altering_layers


def find_mdp(env: gymnasium.Env[Any, Any]) -> tuple[TabularMDP, np.ndarray] | None:
    """The table that `env` follows, and the encoded observation [S, width] of each state."""
    if isinstance(env, Relabelled):
        found = find_mdp(env.env)
        return found and (relabel(*found, env.learnt, env.gamma), found[1])
    altering = altering_layers(env)
    if [type(layer) for layer in altering] not in ([], [RowCol]):
        return None
    table = TabularMDP.of(altering[0].env if altering else env)
    if table is None:
        return None
    states = np.arange(len(table.start)) + getattr(env.unwrapped.observation_space, "start", 0)
    seen = [altering[0].observation(state) for state in states] if altering else list(states)
    return table, Encoding.of(env.observation_space).encode(seen)


def find_solvable(
    env: gymnasium.Env[Any, Any], gamma: float
) -> tuple[TabularMDP, np.ndarray] | None:
    """As `find_mdp`, where the states are seen as they are and returns converge."""
    found = find_mdp(env) if isinstance(env.observation_space, Discrete) else None
    return found if found and found[0].settles(gamma) else None


def mdp_transitions(table: TabularMDP, rows: np.ndarray) -> Transitions:
    """Every entry of the table as a step, in the order of `table.probability.ravel()`."""
    state, action, _ = np.indices(table.probability.shape).reshape(3, -1)
    return Transitions(
        rows[state], action, rows[table.next_state.ravel()], table.terminated.ravel()
    )


def relabel(table: TabularMDP, rows: np.ndarray, reward: Reward, gamma: float) -> TabularMDP:
    rewards = reward.rewards(mdp_transitions(table, rows), gamma)
    return replace(table, reward=rewards.reshape(table.probability.shape))


def states_of(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The state [N] of each encoded observation in `seen`, or -1 where the table has none."""
    known = {row.tobytes(): state for state, row in enumerate(rows)}
    distinct, inverse = np.unique(seen, axis=0, return_inverse=True)
    return np.array([known.get(row.tobytes(), -1) for row in distinct])[inverse]
