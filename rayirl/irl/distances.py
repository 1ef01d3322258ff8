"""Distances between two rewards that ignore scale and shaping, and between two sets of states."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.spatial.distance import cdist

from rayirl.envs.encoding import Encoding
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions

RANDOM_FEATURES, MAX_STATES = 128, 1_500


@dataclass(frozen=True)
class Coverage:
    """N transitions on which rewards are compared, and F features that span the potentials."""

    before: Any
    after: Any
    """[N, F], dense or sparse."""
    terminated: np.ndarray
    weights: np.ndarray
    outcomes_of: Any
    """[M, N]: the probability of each transition after each of M state-actions."""
    gamma: float

    @classmethod
    def of_table(cls, table: TabularMDP, gamma: float) -> Self:
        """Cover the table's `reachable_entries`, with equal weight on every state-action."""
        used = table.reachable_entries()
        state, action, _ = np.nonzero(used)
        _, pair = np.unique(state * used.shape[1] + action, return_inverse=True)
        one_hot, probability = sparse.eye_array(len(used), format="csr"), table.probability[used]
        outcomes_of = sparse.csr_array((probability, (pair, np.arange(len(pair)))))
        after = one_hot[table.next_state[used]]
        return cls(one_hot[state], after, table.terminated[used], probability, outcomes_of, gamma)

    @classmethod
    def of_steps(cls, steps: Transitions, encoding: Encoding, gamma: float) -> Self:
        """Cover sampled transitions. Potentials are random Fourier features, and a constant."""
        points = _points(np.concatenate([steps.obs, steps.next_obs]), encoding)
        rng, size = np.random.default_rng(0), points.shape[1]
        waves = points @ rng.normal(0, size**-0.5, (size, RANDOM_FEATURES))
        features = np.c_[np.cos(waves + rng.uniform(0, 7, RANDOM_FEATURES)), np.ones(len(points))]
        each_alone, ones = sparse.eye_array(len(steps)), np.ones(len(steps))
        before, after = np.split(features, 2)
        return cls(before, after, steps.terminated, ones, each_alone, gamma)

    def starc(self, first: np.ndarray, second: np.ndarray) -> float:
        """Return the STARC distance (Skalse et al., 2024), after projecting out all shaping."""
        discounted_next = sparse.diags_array(self.gamma * ~self.terminated) @ self.after
        shaping = self.outcomes_of @ (discounted_next - self.before)
        expected = [self.outcomes_of @ reward for reward in (first, second)]
        return _half_distance(*((r - shaping @ _fit(shaping, r), r) for r in expected))

    def epic(self, first: np.ndarray, second: np.ndarray) -> float:
        """Gleave et al. (2021): the Pearson distance of R + gamma m(s') - m(s).

        m(s) = E R(s, A, S') is a mean over transitions that cannot happen, on which an env gives no
        reward. So R is extended to them as u(s) + g(s'), fitted on those that can. A terminal state
        loops at 0.
        """
        stack = sparse.block_array if sparse.issparse(self.after) else np.block
        ends = sparse.diags_array(1.0 * self.terminated) @ self.after
        loops = ends[np.flatnonzero(self.terminated)]
        before = stack([[self.before, 0 * ends], [0 * loops, loops]])
        after = stack([[self.after - ends, ends], [0 * loops, loops]])
        root = np.sqrt(np.r_[self.weights, self.weights[self.terminated]])
        design = sparse.diags_array(root) @ stack([[before, after]])

        def canonical(reward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reward = np.pad(reward, (0, loops.shape[0]))
            u = _fit(design, root * reward)[: before.shape[1]]
            shaped = reward + self.gamma * (after @ u) - before @ u
            return root * (shaped - np.average(shaped, weights=root**2)), root * reward

        return _half_distance(canonical(first), canonical(second))


def state_distance(
    first: np.ndarray, second: np.ndarray, encoding: Encoding, rng: np.random.Generator
) -> float:
    """Return the energy distance of two sets of observations over 2 E|X - Y|, from 0 to 1."""
    first, second = (rng.permutation(rows)[:MAX_STATES] for rows in (first, second))
    x, y = np.split(_points(np.concatenate([first, second]), encoding), [len(first)])
    across = 2 * cdist(x, y).mean()
    return float(1 - (cdist(x, x).mean() + cdist(y, y).mean()) / across) if across else 0.0


def _points(rows: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Standardise continuous entries, and one-hot encode the categories that occur."""
    numbers = rows[:, : encoding.numbers].astype(float)
    spread = numbers.std(0)
    scaled = (numbers - numbers.mean(0)) / np.where(spread > 0, spread, 1)
    one_hot = [each[:, None] == np.unique(each) for each in rows[:, encoding.numbers :].T]
    return np.concatenate([scaled, *one_hot], axis=1)


def _fit(design: Any, target: np.ndarray) -> np.ndarray:
    if sparse.issparse(design):
        return lsqr(design, target, atol=1e-13, btol=1e-13, iter_lim=20_000)[0]
    return np.linalg.lstsq(design, target, rcond=1e-6)[0]


def _half_distance(*pairs: tuple[np.ndarray, np.ndarray]) -> float:
    """Return half the distance between two canonical rewards, each scaled to norm 1.

    Each pair is a canonical reward and its original. One that was nothing but shaping stays 0.
    """
    units = []
    for canonical, original in pairs:
        size = np.linalg.norm(canonical)
        units.append(canonical / size if size > 1e-6 * np.linalg.norm(original) else 0 * canonical)
    return float(np.linalg.norm(units[0] - units[1]) / 2)
