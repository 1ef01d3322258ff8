"""Finds an env's tabular MDP, also under `RowCol` and under a learnt reward."""

from dataclasses import replace

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Discrete

from rayirl.envs.encoding import Encoding
from rayirl.envs.grids import RowCol
from rayirl.envs.learnt_reward import Relabelled, Reward
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.envs.wrapping import altering_wrappers


def find_mdp(env: Env) -> tuple[TabularMDP, np.ndarray] | None:
    """Return the env's tabular MDP and each state's encoded observation [S, width], or None."""
    if isinstance(env, Relabelled):
        found = find_mdp(env.env)
        return found and (relabel(*found, env.learnt, env.gamma), found[1])
    altering = altering_wrappers(env)
    if [type(layer) for layer in altering] not in ([], [RowCol]):
        return None
    table = TabularMDP.of(altering[0].env if altering else env)
    if table is None:
        return None
    states = np.arange(len(table.start)) + getattr(env.unwrapped.observation_space, "start", 0)
    obs = [altering[0].observation(state) for state in states] if altering else list(states)
    return table, Encoding.of(env.observation_space).encode(obs)


def find_solvable(env: Env, gamma: float) -> tuple[TabularMDP, np.ndarray] | None:
    """Return `find_mdp(env)` if observations are Discrete and returns converge, or else None."""
    found = find_mdp(env) if isinstance(env.observation_space, Discrete) else None
    return found if found and found[0].converges(gamma) else None


def mdp_transitions(table: TabularMDP, rows: np.ndarray) -> Transitions:
    """Return each entry of the MDP as a transition, in the order of `probability.ravel()`.

    `rows` [S, width] holds the encoded observation of each state.
    """
    state, action, _ = np.indices(table.probability.shape).reshape(3, -1)
    next_obs = rows[table.next_state.ravel()]
    return Transitions(rows[state], action, next_obs, table.terminated.ravel())


def relabel(table: TabularMDP, rows: np.ndarray, reward: Reward, gamma: float) -> TabularMDP:
    """Return the MDP with its rewards replaced by those of a learnt `reward`."""
    rewards = reward.rewards(mdp_transitions(table, rows), gamma)
    return replace(table, reward=rewards.reshape(table.probability.shape))


def states_of(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the state [N] of each encoded observation in `seen`, or -1 if it is not in `rows`."""
    known = {row.tobytes(): state for state, row in enumerate(rows)}
    distinct, inverse = np.unique(seen, axis=0, return_inverse=True)
    return np.array([known.get(row.tobytes(), -1) for row in distinct])[inverse]
