"""A table of numbers as points that have lost their order, place, size and orientation."""

from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from rayirl.c2m.limits import check_size
from rayirl.c2m.params import Scaling
from rayirl.errors import InputError

SAMPLE, COMPONENTS, UNLIKE_RANGES, VOTERS = 2_000, 50, 10, 5
FEW_ROWS, MANY_REPEATS = 12, 3


def checked(given: Any) -> np.ndarray:
    """Finite float64 [n, d], with n >= 2. Further axes, as of images, are flattened."""
    try:
        array = np.asarray(given)
        if array.ndim == 0 or array.dtype.kind in "cSUMmV":
            raise TypeError
        check_size("the data", len(array), array[:1].size)
        table = array.astype(np.float64, copy=False).reshape(len(array), array[:1].size)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(
            "the data must be a table of real numbers, with a row per point."
        ) from None
    if len(table) < 2 or not table.size:
        raise InputError(f"clustering takes 2 rows and a column or more; got {table.shape}.")
    if not (fine := np.abs(table) < 1e150).all():
        row, column = np.argwhere(~fine)[0]
        raise InputError(f"row {row}, column {column} is {table[row, column]}. Fill it or drop it.")
    return table


def column_weights(table: np.ndarray, scaling: Scaling) -> np.ndarray:
    """[d]. `auto` goes by ranges, in which pixels are alike though their variances are not."""
    if scaling not in get_args(Scaling):
        raise InputError(f"scaling is auto, standard or none, not {scaling!r}.")
    ranges = np.ptp(table, axis=0)
    varying = np.sort(ranges[ranges > 0])
    unlike = len(varying) and varying[-1] > UNLIKE_RANGES * varying[(len(varying) - 1) // 2]
    if scaling == "standard" or (scaling == "auto" and unlike):
        return 1 / np.where((spreads := table.std(0)) * ranges > 0, spreads, 1)
    return np.ones(table.shape[1])


@dataclass(frozen=True)
class Points:
    all: np.ndarray
    """[n, <= 50]: principal components, with a mean squared norm of about 1."""
    rows: np.ndarray
    """The sample that is searched and scored: distinct rows, ordered by geometry alone."""
    twins: np.ndarray
    """[n]: for each row, one that is equal to it."""

    @classmethod
    def of(cls, table: np.ndarray, scaling: Scaling = "auto") -> Self:
        centred = ((table - table[0]) * column_weights(table, scaling))[
            :, np.ptp(table, axis=0) > 0
        ]
        centred -= centred.mean(0)
        centred /= np.abs(centred).max(initial=0) or 1
        if not centred.size:
            return cls(np.zeros((len(table), 1)), np.zeros(1, int), np.zeros(len(table), int))
        rows, twins = _distinct(centred)
        if len(rows) > SAMPLE:
            rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), SAMPLE, replace=False))]
        return cls(_components(centred, centred[rows]), rows, twins)

    @property
    def sample(self) -> np.ndarray:
        return self.all[self.rows]

    @property
    def is_few_repeated(self) -> bool:
        """Then each distinct row is a cluster."""
        return len(self.rows) <= min(FEW_ROWS, len(self.all) / MANY_REPEATS)

    def spread(self, labels: np.ndarray) -> np.ndarray:
        """From the sample to all rows, numbered from the largest cluster down."""
        found = np.full(len(self.all), -1)
        found[self.rows] = labels
        found = found[self.twins]
        if (others := found < 0).any():
            voters = KNeighborsClassifier(VOTERS, weights="distance", algorithm="brute")
            found[others] = voters.fit(self.sample, labels).predict(self.all[others])
        return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]


def numbered(labels: np.ndarray) -> np.ndarray:
    """0, 1, ... in order of first appearance, so that equal partitions are equal arrays."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _distinct(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ordered by distance from the centre, which no rotation or shuffle changes."""
    records = np.ascontiguousarray(centred + 0.0).view(f"V{8 * centred.shape[1]}").ravel()
    _, first, inverse = np.unique(records, return_index=True, return_inverse=True)
    radii = np.einsum("nd,nd->n", centred, centred)[first]
    return first[np.argsort((radii / radii.max()).round(12), kind="stable")], first[inverse]


def _components(centred: np.ndarray, sample: np.ndarray) -> np.ndarray:
    middle = sample.mean(0)
    left, sizes, axes = np.linalg.svd(sample - middle, full_matrices=False)
    kept = min(COMPONENTS, (sizes > 1e-9 * sizes[0]).sum())
    signs = np.where((left[:, :kept] ** 3).sum(0) < 0, -1, 1)
    projection = axes[:kept].T * signs * np.sqrt(len(sample)) / np.linalg.norm(sizes[:kept])
    return centred @ projection - middle @ projection
