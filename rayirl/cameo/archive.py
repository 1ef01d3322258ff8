"""The archive of one policy for each behaviour, and how its copies on workers are synchronised."""

import numpy as np

from rayirl.io.storage import Arrays


class Archive:
    """Rows of `cell_ids`, `thetas`, `scores` and `visits`, in the order of their discovery.

    A cell id is the 64-bit integer that identifies a behaviour (see `behaviours`). Each worker
    updates its own copy and reports its `changes`. The coordinator's archive merges them, and its
    `patch` makes every copy equal to it again, row for row.
    """

    def __init__(self, capacity: int, weights: int, success_return: float) -> None:
        self.success_return = success_return
        self.cell_ids, self.visits = np.zeros((2, capacity), np.int64)
        self.thetas = np.zeros((capacity, weights), np.float32)
        self.scores = np.zeros(capacity)
        self.rows: dict[int, int] = {}
        self.failing = 0
        self._changed: set[int] = set()
        self._shared_visits = self.visits[:0]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def succeeding(self) -> np.ndarray:
        """A mask of the rows whose score reaches `success_return`."""
        return self.scores[: len(self)] >= self.success_return

    @property
    def full(self) -> bool:
        return len(self) == len(self.cell_ids)

    def score_of(self, cell_id: int) -> float:
        """Return the score of a cell's policy, or -inf if the cell is empty."""
        return float(self.scores[self.rows[cell_id]]) if cell_id in self.rows else -np.inf

    def scores_of(self, cell_ids: np.ndarray) -> np.ndarray:
        """Return `score_of` for each of several cells."""
        rows = self._rows_of(cell_ids)
        return np.where(rows >= 0, self.scores[rows], -np.inf)

    def put(self, cell_id: int, theta: np.ndarray, score: float) -> bool:
        """Store a policy in a cell, and return whether it was stored.

        A failing policy never replaces a succeeding one. A new cell needs a free row, and failing
        cells may take at most a quarter of the rows.
        """
        row = self.rows.get(cell_id)
        fails = score < self.success_return
        if row is None:
            if self.full or (fails and 4 * self.failing >= len(self.cell_ids)):
                return False
            row = self.rows[cell_id] = len(self)
            self.cell_ids[row], self.visits[row] = cell_id, 0
        elif self.scores[row] < self.success_return:
            self.failing -= 1
        elif fails:
            return False
        self.failing += int(fails)
        self.thetas[row], self.scores[row] = theta, score
        self._changed.add(row)
        return True

    def visit(self, cell_ids: np.ndarray, counts: np.ndarray | int = 1) -> None:
        """Add to the visit counts of these cells, ignoring those that are not in the archive."""
        rows = self._rows_of(cell_ids)
        np.add.at(self.visits, rows[rows >= 0], np.broadcast_to(counts, rows.shape)[rows >= 0])

    def changes(self) -> Arrays:
        """Return the rows stored and the visits counted since this copy was last patched."""
        added = self.visits[: len(self)].copy()
        added[: len(self._shared_visits)] -= self._shared_visits
        visited = np.flatnonzero(added)
        visits = {"visited": self.cell_ids[visited], "visits": added[visited]}
        return self._export(sorted(self._changed)) | visits

    def merge(self, changes: Arrays) -> None:
        """Add a worker's `changes`. If several changed a cell in one round, the best is kept."""
        policies = zip(changes["keys"].tolist(), changes["thetas"], changes["scores"], strict=True)
        for cell_id, theta, score in policies:
            row = self.rows.get(cell_id)
            if row not in self._changed or score > self.scores[row]:
                self.put(cell_id, theta, score)
        self.visit(changes["visited"], changes["visits"])

    def patch(self) -> Arrays:
        """Return the rows that changed since the last call, and all visit counts."""
        patch = self._export(sorted(self._changed))
        self._changed = set()
        return patch

    def snapshot(self) -> Arrays:
        """Return a patch with every row, which makes an empty archive equal to this one."""
        return self._export(list(range(len(self))))

    def apply(self, patch: Arrays) -> None:
        """Update this copy with the coordinator's `patch` or `snapshot`."""
        # Cells that this copy added come back in the patch, in the rows that all copies share.
        for cell_id in self.cell_ids[len(self._shared_visits) : len(self)].tolist():
            del self.rows[cell_id]
        rows = patch["rows"]
        self.cell_ids[rows] = patch["keys"]
        self.thetas[rows], self.scores[rows] = patch["thetas"], patch["scores"]
        self.rows.update(zip(patch["keys"].tolist(), rows.tolist(), strict=True))
        self.visits[: len(self)] = self._shared_visits = patch["visits"]
        self.failing = int((~self.succeeding).sum())
        self._changed = set()

    def _rows_of(self, cell_ids: np.ndarray) -> np.ndarray:
        """Return the row of each cell, or -1 for one that is not in the archive."""
        return np.array([self.rows.get(cell_id, -1) for cell_id in cell_ids.tolist()], int)

    def _export(self, listed: list[int]) -> Arrays:
        """Return a patch of these rows, in the form that checkpoints store ("keys": cell ids)."""
        rows = np.array(listed, int)
        return {
            "rows": rows,
            "keys": self.cell_ids[rows],
            "thetas": self.thetas[rows],
            "scores": self.scores[rows],
            "visits": self.visits[: len(self)].copy(),
        }
