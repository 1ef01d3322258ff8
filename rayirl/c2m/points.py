"""Preprocessing: from a table to points that are invariant to row order, shift, scale, rotation."""

from dataclasses import dataclass
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neighbors import KNeighborsClassifier

from rayirl.c2m.agreement import renumber
from rayirl.c2m.params import MAX_MAGNITUDE, Scaling, check_size
from rayirl.errors import InputError

MAX_SAMPLE, MAX_COMPONENTS = 2_000, 50
"""The most points that are searched, and the most principal components that are kept."""
MAX_RANGE_RATIO = 10
"""`scaling: auto` standardises if a column's range exceeds the median range by this factor."""
FENCE, MIN_VALUES = 10, 6
"""An outlier is so many interdecile ranges beyond a decile, in a column of so many values."""
MAX_ODD_VALUES, MAX_ODD_ROWS = 3, 0.1
"""The most distinct odd values of a column, and the largest fraction of rows, beyond one."""
DEQUANTISE_ABOVE, DEQUANTISE_BELOW = 4, 0.8
"""A table may be dequantised if its distinct rows exceed this number and are under this fraction
of all rows."""
MAX_CATEGORIES, MIN_REPEATS = 12, 3
"""A table is categorical if it has at most so many distinct rows, repeated so often on average."""


def as_table(data: ArrayLike) -> np.ndarray:
    """Validate a user's data, and return it as finite float64 [n, d] with n >= 2.

    Further axes, such as those of images, are flattened.
    """
    try:
        array = np.asarray(data)
        if array.ndim == 0 or array.dtype.kind in "cSUMmV":
            raise TypeError
        check_size("the data", len(array), array[:1].size)
        table = array.astype(np.float64, copy=False).reshape(len(array), array[:1].size)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError("the data must be a table of real numbers, a row per point.") from None
    if len(table) < 2 or not table.size:
        raise InputError(f"clustering takes 2 rows and a column or more; got {table.shape}.")
    if not (valid := np.abs(table) < MAX_MAGNITUDE).all():
        row, column = np.argwhere(~valid)[0]
        raise InputError(f"row {row}, column {column} is {table[row, column]}. Fill it or drop it.")
    return table


def outliers(table: np.ndarray) -> np.ndarray:
    """Return whether each value [n, d] lies far outside its column's other values.

    The fences are set by the deciles of the column's distinct values, so that a code such as -9999
    is an outlier however often it occurs, unless it is in most rows.
    """
    found = np.zeros(table.shape, bool)
    for column, outside in zip(table.T, found.T, strict=True):
        if len(values := np.unique(column)) >= MIN_VALUES:
            trimmed = max(len(values) // 10, 1)
            low, high = values[trimmed], values[-1 - trimmed]
            beyond = np.maximum(low - column, column - high) > FENCE * (high - low)
            outside[:] = beyond & (beyond.mean() < 0.5)
    return found


def odd_values(table: np.ndarray) -> np.ndarray:
    """Return whether each value [n, d] is an outlier that looks like a typo or a missing code.

    Such values are few and seldom differ. Many different outliers may be a small, distant group.
    """
    found = outliers(table)
    for column in np.flatnonzero(found.any(0)):
        found[:, column] &= len(np.unique(table[found[:, column], column])) <= MAX_ODD_VALUES
    return found & (found.any(1).sum() <= max(MAX_ODD_ROWS * len(table), 1))


def column_weights(table: np.ndarray, scaling: Scaling) -> np.ndarray | None:
    """Return the factors [d] that standardise the columns, or None if they stay as they are.

    Outliers are set aside, and columns are winsorised at 1% on each side. `auto` compares ranges,
    since pixels have similar ranges but very different variances, and should not be standardised.
    """
    if scaling not in get_args(Scaling):
        raise InputError(f"scaling is auto, standard or none, not {scaling!r}.")
    if scaling == "none" or not (varies := _varies(table)).any():
        return None
    table = np.where(outliers(table), np.median(table, axis=0), table)
    clipped = table.clip(*np.quantile(table, [0.01, 0.99], axis=0, method="inverted_cdf"))
    clipped = np.where(_varies(clipped), clipped, table)
    median_range = np.quantile(np.ptp(table, axis=0)[varies], 0.5, method="lower")
    if scaling == "auto" and np.ptp(clipped, axis=0).max() <= MAX_RANGE_RATIO * median_range:
        return None
    return varies / np.where(varies, clipped.std(0), 1)


@dataclass(frozen=True)
class Points:
    """A table's rows as principal components, and the sample of them that a critic sees."""

    all: np.ndarray
    """[n, <= 50]: every row's components, with a mean squared norm of about 1."""
    ids: np.ndarray
    """[n]: each row's index among the distinct rows, which are ordered by geometry alone."""
    sample: np.ndarray
    """[m, <= 50]: the points that are searched and scored."""
    sample_ids: np.ndarray
    """[m]: their entries of `ids`."""

    @classmethod
    def of(
        cls,
        table: np.ndarray,
        scaling: Scaling = "auto",
        dequantise: bool = True,
        keep_odd_rows: bool = False,
    ) -> Self:
        """Scale, centre, deduplicate and sample a table, and project it on its principal axes.

        A repeated row counts once, unless it repeats because its values are rounded. Then, with
        `dequantise`, each repeat counts, and gets uniform noise within its rounding cell.
        Unless it is to be kept, a row with an odd value gets its column's median there, and stays
        out of the sample.
        """
        weights = column_weights(table, scaling)
        odd = np.zeros((len(table), 1), bool) if keep_odd_rows else odd_values(table)
        table = np.where(odd, np.median(table, axis=0), table) if odd.any() else table
        centred = ((table - table[0]) * (1 if weights is None else weights))[:, _varies(table)]
        if not centred.size:
            origin, ids = np.zeros((len(table), 1)), np.zeros(len(table), int)
            return cls(origin, ids, origin[:1], ids[:1])
        centred -= centred.mean(0)
        centred /= np.abs(centred).max()
        first, ids = _distinct_rows(centred)
        has_repeats = dequantise and DEQUANTISE_ABOVE < len(first) < DEQUANTISE_BELOW * len(table)
        steps = _rounding_steps(centred[first]) if has_repeats else np.zeros(centred.shape[1])
        counts = np.bincount(ids[~odd.any(1)], minlength=len(first))
        sample_ids = np.repeat(np.arange(len(first)), counts if steps.any() else counts.clip(max=1))
        rng = np.random.default_rng(0)
        if len(sample_ids) > MAX_SAMPLE:
            sample_ids = np.sort(rng.choice(sample_ids, MAX_SAMPLE, replace=False))
        sample = centred[first[sample_ids]]
        sample += steps * rng.uniform(-0.5, 0.5, sample.shape)
        mean, axes = sample.mean(0), _principal_axes(sample - sample.mean(0))
        return cls(centred @ axes - mean @ axes, ids, (sample - mean) @ axes, sample_ids)

    @property
    def distinct(self) -> int:
        """The number of distinct rows."""
        return int(self.ids.max() + 1)

    @property
    def is_categorical(self) -> bool:
        """Whether a few distinct rows repeat so often that each is a cluster."""
        return len(self.sample) == self.distinct <= min(MAX_CATEGORIES, len(self.all) / MIN_REPEATS)

    def labels_of_sample(self, labels: np.ndarray) -> np.ndarray:
        """Return the sample's labels [m], given those of all rows [n].

        Where equal rows have different labels, one is sampled. Clusters are sorted by a checksum
        of their rows' ids, so that the choice depends on neither row order nor label names.
        """
        labels = renumber(labels)
        checksums = np.bincount(labels, np.sqrt(self.ids + 2))[labels].round(6)
        order, counts = np.lexsort((checksums, self.ids)), np.bincount(self.ids)
        offsets = np.random.default_rng(0).random(len(self.sample)) * counts[self.sample_ids]
        starts = (counts.cumsum() - counts)[self.sample_ids]
        return renumber(labels[order[starts + offsets.astype(int)]])

    def labels_of_rows(self, labels: np.ndarray) -> np.ndarray:
        """Extend the sample's labels [m] to all rows [n], numbered from the largest cluster.

        A row that is not in the sample exactly once is labelled by its five nearest neighbours.
        """
        by_id = np.full(self.distinct, -1)
        once = np.bincount(self.sample_ids)[self.sample_ids] == 1
        by_id[self.sample_ids[once]] = labels[once]
        if (unlabelled := by_id < 0).any():
            rows = np.unique(self.ids, return_index=True)[1][unlabelled]
            classifier = KNeighborsClassifier(
                min(5, len(labels)), weights="distance", algorithm="brute"
            )
            by_id[unlabelled] = classifier.fit(self.sample, labels).predict(self.all[rows])
        by_row = by_id[self.ids]
        return np.argsort(np.argsort(-np.bincount(by_row), kind="stable"))[by_row]


def _varies(table: np.ndarray) -> np.ndarray:
    """Return whether each column [d] varies by more than floating-point error."""
    return np.ptp(table, axis=0) > 1e-14 * np.abs(table[0])


def _distinct_rows(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each distinct row, and each row's position among those.

    They are sorted by distance from the centre, which no rotation or shuffle changes.
    """
    records = np.ascontiguousarray(centred + 0.0).view(f"V{8 * centred.shape[1]}").ravel()
    first, inverse = np.unique(records, return_index=True, return_inverse=True)[1:]
    distinct = centred[first]
    radii = np.einsum("nd,nd->n", distinct, distinct)
    order = np.lexsort((*distinct[:, :4].round(12).T, (radii / radii.max()).round(12)))
    return first[order], np.argsort(order)[inverse]


def _rounding_steps(table: np.ndarray) -> np.ndarray:
    """Return the grid spacing [d] of each column whose values are mostly evenly spaced, else 0."""
    gaps = [np.diff(np.unique(column)) for column in table.T]
    return np.array([g.min() if len(g) > 1 and np.median(g) < 1.001 * g.min() else 0 for g in gaps])


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    """Return the principal axes [d, <= 50], scaled so that points have a mean squared norm of 1.

    The sign of each axis is chosen to give its component a positive skew.
    """
    left, singular, axes = np.linalg.svd(centred, full_matrices=False)
    kept = min(MAX_COMPONENTS, (singular > 1e-9 * singular[0]).sum())
    signs = np.where((left[:, :kept] ** 3).sum(0) < 0, -1, 1)
    return axes[:kept].T * signs * np.sqrt(len(centred)) / np.linalg.norm(singular[:kept])
