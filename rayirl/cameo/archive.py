"""One policy for each behaviour, and how copies of that table stay in step across actors."""

import numpy as np

from rayirl.io.storage import Arrays


class Archive:
    """Rows of `keys`, `thetas`, `scores` and `visits`, in the order in which they were found.

    An actor works on a copy and reports its `changes`. The trial's own archive merges them, and its
    `patch` makes every copy equal to it again, row for row.
    """

    def __init__(self, capacity: int, weights: int, success_return: float) -> None:
        self.success_return = success_return
        self.keys, self.visits = np.zeros((2, capacity), np.int64)
        self.thetas, self.scores = np.zeros((capacity, weights), np.float32), np.zeros(capacity)
        self.rows: dict[int, int] = {}
        self.failing = 0
        self._changed: set[int] = set()
        self._shared_visits = self.visits[:0]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def succeeding(self) -> np.ndarray:
        return self.scores[: len(self)] >= self.success_return

    @property
    def full(self) -> bool:
        return len(self) == len(self.keys)

    def score_of(self, key: int) -> float:
        """-inf for a behaviour that is not here."""
        return float(self.scores[self.rows[key]]) if key in self.rows else -np.inf

    def scores_of(self, keys: np.ndarray) -> np.ndarray:
        rows = np.array([self.rows.get(key, -1) for key in keys.tolist()], int)
        return np.where(rows >= 0, self.scores[rows], -np.inf)

    def put(self, key: int, theta: np.ndarray, score: float) -> bool:
        """Store a policy, unless it fails where one succeeds or there is no room."""
        row, fails = self.rows.get(key), score < self.success_return
        if row is None:
            if self.full or (fails and 4 * self.failing >= len(self.keys)):
                return False
            row = self.rows[key] = len(self)
            self.keys[row], self.visits[row] = key, 0
        elif self.scores[row] < self.success_return:
            self.failing -= 1
        elif fails:
            return False
        self.failing += int(fails)
        self.thetas[row], self.scores[row] = theta, score
        self._changed.add(row)
        return True

    def visit(self, keys: np.ndarray, counts: np.ndarray | int = 1) -> None:
        rows = np.array([self.rows.get(key, -1) for key in keys.tolist()], int)
        np.add.at(self.visits, rows[rows >= 0], np.broadcast_to(counts, rows.shape)[rows >= 0])

    def changes(self) -> Arrays:
        """What this copy has done since it was patched."""
        more = self.visits[: len(self)].copy()
        more[: len(self._shared_visits)] -= self._shared_visits
        visited = np.flatnonzero(more)
        return self._rows(sorted(self._changed)) | {
            "visited": self.keys[visited],
            "visits": more[visited],
        }

    def merge(self, changes: Arrays) -> None:
        """Where several actors moved the same behaviour since the last patch, the best is kept."""
        for key, theta, score in zip(
            changes["keys"].tolist(), changes["thetas"], changes["scores"], strict=True
        ):
            row = self.rows.get(key)
            if row not in self._changed or score > self.scores[row]:
                self.put(key, theta, score)
        self.visit(changes["visited"], changes["visits"])

    def patch(self) -> Arrays:
        """The rows that changed since the last patch."""
        patch = self._rows(sorted(self._changed)) | {"visits": self.visits[: len(self)].copy()}
        self._changed = set()
        return patch

    def whole(self) -> Arrays:
        """A patch that fills an empty archive."""
        return self._rows(list(range(len(self)))) | {"visits": self.visits[: len(self)].copy()}

    def apply(self, patch: Arrays) -> None:
        for key in self.keys[len(self._shared_visits) : len(self)].tolist():
            del self.rows[key]  # The patch holds them again, under the rows that all copies share.
        rows = patch["rows"]
        self.keys[rows], self.thetas[rows], self.scores[rows] = (
            patch["keys"],
            patch["thetas"],
            patch["scores"],
        )
        self.rows.update(zip(patch["keys"].tolist(), rows.tolist(), strict=True))
        self.visits[: len(self)] = self._shared_visits = patch["visits"]
        self.failing, self._changed = int((~self.succeeding).sum()), set()

    def _rows(self, listed: list[int]) -> Arrays:
        rows = np.array(listed, int)
        return {
            "rows": rows,
            "keys": self.keys[rows],
            "thetas": self.thetas[rows],
            "scores": self.scores[rows],
        }
