"""Exact values and return distributions of envs that publish a transition table."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from rayirl.envs.wrapping import altering_layers

MAX_STATE_ACTIONS = 20_000
BINS = 4_096


class ExactReturn(NamedTuple):
    """A discrete distribution: increasing `values` and their `masses`."""

    values: np.ndarray
    masses: np.ndarray

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        found = np.searchsorted(np.cumsum(self.masses), levels)
        return self.values[np.minimum(found, len(self.values) - 1)]


@dataclass(frozen=True)
class TabularMDP:
    """An MDP as arrays [S, A, O] over states, actions and outcomes, all counted from 0."""

    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    """[S], the chance of starting in each state."""

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any]) -> Self | None:
        """The table `env.unwrapped.P`, as in Gymnasium's toy-text envs, if `env` follows it."""
        states, actions = env.observation_space, env.action_space
        if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
            return None
        pairs, first = int(states.n) * int(actions.n), int(actions.start)
        choices = range(first, first + int(actions.n))
        if pairs > MAX_STATE_ACTIONS or not _follows_its_table(env, choices, pairs):
            return None
        listed: Any = env.get_wrapper_attr("P")
        outcomes = {
            (s, a): _outcomes(listed, s + int(states.start), a + int(actions.start))
            for s, a in np.ndindex(int(states.n), int(actions.n))
        }
        table = np.zeros((int(states.n), int(actions.n), max(map(len, outcomes.values())), 4))
        table[..., 1] = states.start
        for pair, rows in outcomes.items():
            table[pair][: len(rows)] = np.reshape(rows, (-1, 4))
        probability, next_state, reward, terminated = np.moveaxis(table, -1, 0)
        start = getattr(env.unwrapped, "initial_state_distrib", None)
        if start is None:
            firsts = [env.reset(seed=seed)[0] - states.start for seed in range(1_000)]
            start = np.bincount(firsts, minlength=int(states.n)) / len(firsts)
        next_state = (next_state - int(states.start)).astype(int)
        return cls(probability, next_state, reward, terminated > 0, np.asarray(start, dtype=float))

    def is_deterministic(self) -> bool:
        return bool(np.count_nonzero(self.start) == 1 and (self.probability % 1 == 0).all())

    def settles(self, gamma: float) -> bool:
        """Whether every policy's return converges fast enough to be solved for."""
        onward, still_to_come = (
            gamma * self.probability * ~self.terminated,
            np.ones(len(self.start)),
        )
        for _ in range(1_000):
            still_to_come = (onward * still_to_come[self.next_state]).sum(-1).max(1)
        return bool(still_to_come.max() < 0.4)  # A gamma of 0.999 leaves 0.37.

    def reachable(self) -> np.ndarray:
        """The states in which an agent can be asked to act, nearest to the start first."""
        found = np.flatnonzero(self.start).tolist()
        goes_on = (self.probability > 0) & ~self.terminated
        for state in found:
            found += sorted(set(self.next_state[state][goes_on[state]].tolist()) - set(found))
        return np.array(found)

    def reachable_entries(self) -> np.ndarray:
        """A mask [S, A, O] of the outcomes that can happen."""
        acts = np.isin(np.arange(len(self.start)), self.reachable())
        return (self.probability > 0) & acts[:, None, None]

    def q_values(self, gamma: float, policy: np.ndarray | None = None) -> np.ndarray:
        """Q [S, A]: optimal, or that of a `policy` of actions [S] or chances [S, A]."""
        expected_reward = (self.probability * self.reward).sum(-1)
        onward = gamma * self.probability * ~self.terminated
        q = expected_reward
        while True:
            later = _values(q, policy)[self.next_state]
            before, q = q, expected_reward + (onward * later).sum(-1)
            if np.abs(q - before).max() <= 1e-12 * np.abs(q).max() or not np.isfinite(q).all():
                return q

    def start_value(self, gamma: float, policy: np.ndarray | None = None) -> float:
        return float(self.start @ _values(self.q_values(gamma, policy), policy))

    def return_distributions(self, gamma: float, policy: np.ndarray) -> list[list[ExactReturn]]:
        """Z[s][a], the discounted return of taking a in s and then following `policy` [S].

        Iterates Z(s) = r + gamma Z(s') on atoms. Atoms nearer than 1/BINS of the range of returns
        merge at their centre of mass, so means are exact and distant atoms stay where they are.
        """
        states, actions, _ = self.probability.shape
        chosen = np.arange(states) * actions + policy
        atoms = (np.arange(states), np.zeros(states), np.ones(states))
        onward = (gamma * self.probability * ~self.terminated).reshape(states * actions, -1)[chosen]
        next_state = self.next_state.reshape(states * actions, -1)[chosen]
        still_to_come = np.ones(states)
        while still_to_come.max() > 1e-6:
            atoms = self._back_up(atoms, chosen, gamma)
            still_to_come = (onward * still_to_come[next_state]).sum(-1)
        owner, values, masses = self._back_up(atoms, np.arange(states * actions), gamma)
        cuts = np.searchsorted(owner, np.arange(1, states * actions))
        flat = list(map(ExactReturn, np.split(values, cuts), np.split(masses, cuts)))
        return [flat[state * actions : (state + 1) * actions] for state in range(states)]

    def _back_up(
        self, atoms: tuple[np.ndarray, ...], pairs: np.ndarray, gamma: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From atoms (owner, value, mass) of states, sorted by owner, to those of `pairs`."""
        owner, values, masses = atoms
        states, _, width = self.probability.shape
        row, column = np.nonzero(self.probability.reshape(-1, width)[pairs])
        probability, next_state, reward, terminated = (
            array.reshape(-1, width)[pairs[row], column]
            for array in (self.probability, self.next_state, self.reward, self.terminated)
        )
        # The end of an episode is one more state, whose only atom is a return of 0.
        next_state = np.where(terminated, states, next_state)
        values, masses = np.append(values, 0.0), np.append(masses, 1.0)
        first = np.searchsorted(np.append(owner, states), np.arange(states + 2))
        counts = np.diff(first)[next_state]
        outcome = np.repeat(np.arange(len(row)), counts)
        atom = np.arange(len(outcome)) + (first[next_state] - (counts.cumsum() - counts))[outcome]
        values, masses = reward[outcome] + gamma * values[atom], probability[outcome] * masses[atom]

        bins = ((values - values.min()) / (np.ptp(values) or 1) * (BINS - 1)).round().astype(int)
        keys, merged = np.unique(row[outcome] * BINS + bins, return_inverse=True)
        total, moment = np.bincount(merged, masses), np.bincount(merged, masses * values)
        kept = total > 1e-14
        return keys[kept] // BINS, moment[kept] / total[kept], total[kept]


def _values(q: np.ndarray, policy: np.ndarray | None) -> np.ndarray:
    if policy is None:
        return q.max(1)
    return q[np.arange(len(q)), policy] if policy.ndim == 1 else (q * policy).sum(1)


def _outcomes(listed: Any, state: int, action: int) -> list[tuple[float, int, float, bool]]:
    try:
        return [
            (float(p), int(to), float(r), bool(ends)) for p, to, r, ends in listed[state][action]
        ]
    except (LookupError, TypeError, ValueError):
        return []


def _follows_its_table(env: gymnasium.Env[Any, Any], actions: range, pairs: int) -> bool:
    """Whether no wrapper can change the steps, and a long walk takes only listed ones."""
    listed = getattr(env.unwrapped, "P", None)
    if listed is None or altering_layers(env):
        return False
    tried: Counter[tuple[int, int]] = Counter()
    state = int(env.reset(seed=0)[0])
    for _ in range(min(max(4 * pairs, 500), 20_000)):
        action = min((tried[state, action], action) for action in actions)[1]  # To see rare states.
        tried[state, action] += 1
        after, reward, terminated, truncated, _ = env.step(action)
        if not any(
            (to, ends) == (after, terminated) and math.isclose(r, reward, rel_tol=1e-6)
            for _, to, r, ends in _outcomes(listed, state, action)
        ):
            return False
        state = int(env.reset()[0] if terminated or truncated else after)
    return True
