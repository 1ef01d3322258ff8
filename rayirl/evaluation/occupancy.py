"""How often a policy would take each logged step, estimated by a Markov chain on those steps.

From where a step led, the chain moves to a logged step with that state and the policy's action:
the very same if states repeat in the log, and otherwise one of the nearest.
"""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

NEIGHBOURS = 5
MIN_REPEATS = 5
"""A log is tabular if it has this many steps for each distinct state."""
MAX_HORIZON, TOLERANCE = 5_000, 1e-4


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one of each set of equal `rows`, and each row's position among those."""
    as_bytes = np.ascontiguousarray(rows + 0).view(f"V{rows[0].nbytes}")[:, 0]  # + 0 turns -0 to 0.
    return np.unique(as_bytes, return_index=True, return_inverse=True)[1:]


def is_tabular(obs: np.ndarray) -> bool:
    return MIN_REPEATS * len(distinct_rows(obs)[0]) <= len(obs)


class Occupancy:
    """The chain's states are cells: the sets of steps with equal features.

    `logged` [N, F] are the features of each step's state and action. `queries` [N + E, F] are those
    of each next state, and then of each episode's first, with the policy's action. `discount` [N]
    is gamma, or 0 at a terminal step. If `exact`, a query with no equal step leaves the chain.
    """

    def __init__(
        self, logged: np.ndarray, queries: np.ndarray, discount: np.ndarray, exact: bool
    ) -> None:
        steps, self.discount = len(logged), discount
        first, self.cell = distinct_rows(logged)
        self.counts = np.bincount(self.cell)
        kernel = (_equal if exact else _nearest)(logged[first], queries)
        self.next_cells, self.first_cells = kernel[:steps], kernel[steps:]
        self.cell_mean = sparse.csr_array(
            (1 / self.counts[self.cell], (self.cell, np.arange(steps)))
        )
        self.transition = self.cell_mean @ sparse.diags_array(discount) @ self.next_cells
        visits = _series(self.transition.T.tocsr(), self.first_cells.mean(0))
        self.weight = (visits / self.counts)[self.cell]
        """[N], the expected discounted number of times that the policy takes each step."""
        starts = len(queries) - steps
        self.query_weight = np.r_[self.weight * discount, np.full(starts, 1 / starts)]
        self.lost = float(self.query_weight @ (kernel.sum(1) == 0))
        """The discounted probability that the policy leaves the chain."""

    @property
    def effective_steps(self) -> float:
        """The number of steps that, weighted equally, would give as little variance."""
        return float(self.weight.sum() ** 2 / (np.square(self.weight).sum() or 1))

    def corrected(
        self, first_values: np.ndarray, td_errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Correct a critic's values [E] of the first states, by the TD errors [N] that follow them.

        Also returns each step's contribution [N] to the sampling error of their mean. Where a cell
        has several steps, that is its TD error under the corrected values.
        """
        offsets = _series(self.transition, self.cell_mean @ td_errors)
        centred = td_errors + self.discount * (self.next_cells @ offsets) - offsets[self.cell]
        count = self.counts[self.cell]
        noise = np.where(count > 1, centred * np.sqrt(count / np.maximum(count - 1, 1)), td_errors)
        return first_values + self.first_cells @ offsets, self.weight * noise


def _equal(cells: np.ndarray, queries: np.ndarray) -> sparse.csr_array:
    """Return [Q, C], with a 1 at the cell that equals each query, if one does."""
    first, position = distinct_rows(np.r_[cells, queries])
    match = first[position[len(cells) :]]
    found = np.flatnonzero(match < len(cells))
    return sparse.csr_array(
        (np.ones(len(found)), (found, match[found])), (len(queries), len(cells))
    )


def _nearest(cells: np.ndarray, queries: np.ndarray) -> sparse.csr_array:
    """Return [Q, C]: each query's probabilities of its nearest cells, which fall with distance."""
    count = min(NEIGHBOURS, len(cells))
    distance, nearest = KDTree(cells).query(queries, range(1, count + 1), eps=1)
    weights = 1 / (distance + distance[:, 1:2].sum(1, keepdims=True) + 1e-9) ** 2
    weights /= weights.sum(1, keepdims=True)
    rows = np.arange(len(queries)).repeat(count)
    return sparse.csr_array((weights.ravel(), (rows, nearest.ravel())), (len(queries), len(cells)))


def _series(matrix: sparse.csr_array, term: np.ndarray) -> np.ndarray:
    """Return term + matrix @ term + matrix^2 @ term + ..., until the terms vanish."""
    total, least = term.astype(float), TOLERANCE * np.abs(term).sum()
    for _ in range(MAX_HORIZON):
        total += (term := matrix @ term)
        if np.abs(term).sum() <= least:
            break
    return total
