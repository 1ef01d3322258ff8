"""Exact values and return distributions of envs that publish a transition table."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Discrete

from rayirl.envs.masks import MASK
from rayirl.envs.wrapping import altering_wrappers, is_masked

MAX_STATE_ACTIONS, MAX_MASK_STEPS = 20_000, 200_000
BINS = 4_096
Atoms = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The owner, value and mass of each atom, sorted by owner, which is a state or a state-action."""


class ExactReturn(NamedTuple):
    """A discrete distribution: increasing `values` and their `masses`."""

    values: np.ndarray
    masses: np.ndarray

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles at `levels` in [0, 1]."""
        found = np.searchsorted(np.cumsum(self.masses), levels)
        return self.values[np.minimum(found, len(self.values) - 1)]

    def cvar(self, level: float) -> float:
        """Return the mean of the worst fraction `level` of returns."""
        weights = np.diff(np.cumsum(self.masses).clip(max=level), prepend=0)
        return float(np.average(self.values, weights=weights))


@dataclass(frozen=True)
class TabularMDP:
    """An MDP as arrays [S, A, O] over states, actions and outcomes, all counted from 0."""

    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    """[S], the probability of starting in each state."""
    mask: np.ndarray | None = None
    """[S, A], the legal actions of a masked env. The outcomes of the others have probability 0."""

    @classmethod
    def of(cls, env: Env) -> Self | None:
        """Read the table `env.unwrapped.P`, as Gymnasium's toy-text envs have it.

        Returns None if there is none, if it is too large, or if the env does not follow it.
        """
        states, actions = env.observation_space, env.action_space
        if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
            return None
        shape = int(states.n), int(actions.n)
        choices = range(int(actions.start), int(actions.start) + int(actions.n))
        pairs = math.prod(shape)
        walk = None if pairs > MAX_STATE_ACTIONS else _checked_walk(env, choices)
        masks: dict[int, Any] = {}
        if walk is None or not _follow(walk, min(max(4 * pairs, 500), 20_000), masks):
            return None
        listed, first = env.get_wrapper_attr("P"), int(states.start)
        outcomes = {(s, a): _outcomes(listed, first + s, choices[a]) for s, a in np.ndindex(shape)}
        table = np.zeros((*shape, max(map(len, outcomes.values())), 4))
        table[..., 1] = first
        for pair, rows in outcomes.items():
            table[pair][: len(rows)] = np.reshape(rows, (-1, 4))
        probability, next_state, reward, terminated = np.moveaxis(table, -1, 0)
        start = getattr(env.unwrapped, "initial_state_distrib", None)
        if start is None:
            resets = [env.reset(seed=seed)[0] - states.start for seed in range(1_000)]
            start = np.bincount(resets, minlength=int(states.n)) / len(resets)
        next_state = (next_state - first).astype(int)
        mdp = cls(probability, next_state, reward, terminated > 0, np.asarray(start, dtype=float))
        if not is_masked(env):
            return mdp
        everything = np.ones(shape[1], bool)
        # The table holds no masks, so the walk goes on until it has seen every reachable state's.
        for _ in range(MAX_MASK_STEPS // pairs):
            masked = mdp.with_mask(
                np.array([masks.get(first + s, everything) for s in range(shape[0])])
            )
            if masks.keys() >= set(masked.reachable() + first):
                return masked
            if not _follow(walk, pairs, masks):
                break
        return None

    def with_mask(self, mask: np.ndarray) -> Self:
        return replace(self, probability=self.probability * mask[..., None], mask=mask)

    @property
    def legal(self) -> np.ndarray:
        """[S, A], the mask, or all true if there is none."""
        return np.ones(self.probability.shape[:2], bool) if self.mask is None else self.mask

    def values(self, q: np.ndarray, policy: np.ndarray | None = None) -> np.ndarray:
        """Return V [S] from Q [S, A], under `policy` or else the best legal action."""
        if policy is None:
            return (q if self.mask is None else np.where(self.mask, q, -np.inf)).max(1)
        return q[np.arange(len(q)), policy] if policy.ndim == 1 else (q * policy).sum(1)

    def optimal_actions(self, gamma: float) -> np.ndarray:
        """Return a mask [S, A] of the legal actions that are optimal, up to rounding."""
        q = self.q_values(gamma)
        return self.legal & (q >= self.values(q)[:, None] - 1e-9 * np.abs(q).max())

    def is_deterministic(self) -> bool:
        """Return whether there is one start state, and every action has one outcome."""
        return bool(np.count_nonzero(self.start) == 1 and (self.probability % 1 == 0).all())

    def converges(self, gamma: float) -> bool:
        """Return whether every policy's return converges fast enough for value iteration.

        The test is the largest expected discount that remains after 1,000 steps.
        """
        discounts = gamma * self.probability * ~self.terminated
        remaining = np.ones(len(self.start))
        for _ in range(1_000):
            remaining = (discounts * remaining[self.next_state]).sum(-1).max(1)
        return bool(remaining.max() < 0.4)  # A gamma of 0.999 leaves 0.37.

    def reachable(self) -> np.ndarray:
        """Return the states in which an agent can be asked to act, in breadth-first order."""
        found = np.flatnonzero(self.start).tolist()
        continues = (self.probability > 0) & ~self.terminated
        for state in found:
            found += sorted(set(self.next_state[state][continues[state]].tolist()) - set(found))
        return np.array(found)

    def reachable_entries(self) -> np.ndarray:
        """Return a mask [S, A, O] of the outcomes that can happen."""
        is_reachable = np.isin(np.arange(len(self.start)), self.reachable())
        return (self.probability > 0) & is_reachable[:, None, None]

    def q_values(self, gamma: float, policy: np.ndarray | None = None) -> np.ndarray:
        """Return Q [S, A]: optimal, or of a `policy` of actions [S] or probabilities [S, A]."""
        expected_reward = (self.probability * self.reward).sum(-1)
        discounts = gamma * self.probability * ~self.terminated
        q = expected_reward
        while True:
            next_values = self.values(q, policy)[self.next_state]
            previous, q = q, expected_reward + (discounts * next_values).sum(-1)
            if np.abs(q - previous).max() <= 1e-12 * np.abs(q).max() or not np.isfinite(q).all():
                return q

    def start_value(self, gamma: float, policy: np.ndarray | None = None) -> float:
        """Return the expected discounted return of `policy`, by default the optimal one."""
        return float(self.start @ self.values(self.q_values(gamma, policy), policy))

    def return_distributions(self, gamma: float, policy: np.ndarray) -> list[list[ExactReturn]]:
        """Return Z[s][a], the distribution of the return for a in s, and then `policy` [S].

        Iterates Z(s) = r + gamma Z(s') on atoms. Atoms nearer than 1/BINS of the range of returns
        merge at their centre of mass, so means are exact and distant atoms stay where they are.
        """
        states, actions, _ = self.probability.shape
        chosen = np.arange(states) * actions + policy
        atoms = (np.arange(states), np.zeros(states), np.ones(states))
        discounts = (gamma * self.probability * ~self.terminated)[np.arange(states), policy]
        next_state = self.next_state[np.arange(states), policy]
        remaining = np.ones(states)
        while remaining.max() > 1e-6:
            atoms = self._back_up(atoms, chosen, gamma)
            remaining = (discounts * remaining[next_state]).sum(-1)
        owner, values, masses = self._back_up(atoms, np.arange(states * actions), gamma)
        cuts = np.searchsorted(owner, np.arange(1, states * actions))
        flat = list(map(ExactReturn, np.split(values, cuts), np.split(masses, cuts)))
        return [flat[state * actions : (state + 1) * actions] for state in range(states)]

    def _back_up(self, atoms: Atoms, pairs: np.ndarray, gamma: float) -> Atoms:
        """Apply one distributional Bellman backup, from the states' atoms to those of `pairs`.

        `pairs` holds flat state-action indices, and the result's owners are positions in it.
        Termination counts as one more state, whose only atom is a return of 0.
        """
        owner, values, masses = atoms
        states, _, width = self.probability.shape
        row, column = np.nonzero(self.probability.reshape(-1, width)[pairs])
        probability, next_state, reward, terminated = (
            array.reshape(-1, width)[pairs[row], column]
            for array in (self.probability, self.next_state, self.reward, self.terminated)
        )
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


def _outcomes(listed: Any, state: int, action: int) -> list[tuple[float, int, float, bool]]:
    """Return the outcomes that the table lists for a state-action; none if they are malformed."""
    with suppress(LookupError, TypeError, ValueError):
        return [(float(p), int(s), float(r), bool(done)) for p, s, r, done in listed[state][action]]
    return []


def _checked_walk(env: Env, actions: range) -> Iterator[tuple[int, Any]]:
    """Yield each state of a walk with its mask, for as long as the env takes only listed steps.

    The walk takes each state's least tried legal action, so that it reaches rare states. It is
    empty if there is no table, or if a wrapper can alter a step.
    """
    listed = getattr(env.unwrapped, "P", None)
    if listed is None or altering_wrappers(env):
        return
    tried: Counter[tuple[int, int]] = Counter()
    obs, info = env.reset(seed=0)
    while True:
        state, mask = int(obs), info.get(MASK)
        yield state, mask
        legal = actions if mask is None else compress(actions, mask)
        action = min((tried[state, action], action) for action in legal)[1]
        tried[state, action] += 1
        obs, reward, terminated, truncated, info = env.step(action)
        if not any(
            (to, done) == (obs, terminated) and math.isclose(r, reward, rel_tol=1e-6)
            for _, to, r, done in _outcomes(listed, state, action)
        ):
            return
        if terminated or truncated:
            obs, info = env.reset()


def _follow(walk: Iterator[tuple[int, Any]], steps: int, masks: dict[int, Any]) -> bool:
    """Add the masks of `steps` more states to `masks`.

    Returns whether the walk lasted that long, and gave each state the same mask every time.
    """
    visits = list(islice(walk, steps))
    return len(visits) == steps and all(
        mask is None or np.array_equal(masks.setdefault(state, mask), mask)
        for state, mask in visits
    )
