"""A table of numbers as points that have lost their order, place, size and orientation."""

from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from rayirl.c2m.limits import check_size
from rayirl.c2m.params import Scaling
from rayirl.errors import InputError

SAMPLE, COMPONENTS, UNLIKE_RANGES, VOTERS = 2_000, 50, 10, 5
FEW_ROWS, MAX_ALONE, MANY_REPEATS, CROWDED = 4, 12, 3, 0.8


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


def column_weights(table: np.ndarray, scaling: Scaling) -> np.ndarray | None:
    """[d], if the columns are to be standardised. The extreme 1% at each end have no say.

    `auto` goes by ranges, in which pixels are alike though their variances are not.
    """
    if scaling not in get_args(Scaling):
        raise InputError(f"scaling is auto, standard or none, not {scaling!r}.")
    if scaling == "none" or not (varies := _varies(table)).any():
        return None
    bulk = table.clip(*np.quantile(table, [0.01, 0.99], axis=0, method="inverted_cdf"))
    bulk = np.where(_varies(bulk), bulk, table)
    usual = np.quantile(np.ptp(table, axis=0)[varies], 0.5, method="lower")
    if scaling == "auto" and np.ptp(bulk, axis=0).max() <= UNLIKE_RANGES * usual:
        return None
    return varies / np.where(varies, bulk.std(0), 1)


@dataclass(frozen=True)
class Points:
    all: np.ndarray
    """[n, <= 50]: principal components, with a mean squared norm of about 1."""
    twins: np.ndarray
    """[n]: the number of each row among the distinct ones, which geometry alone orders."""
    sample: np.ndarray
    """The points that are searched and scored."""
    sampled: np.ndarray
    """Their numbers, as in `twins`."""

    @classmethod
    def of(cls, table: np.ndarray, scaling: Scaling = "auto", unround: bool = True) -> Self:
        """A row counts once, unless it repeats because its values are rounded.

        Then each repeat counts, and is moved at random within its cell.
        """
        weights, rng = column_weights(table, scaling), np.random.default_rng(0)
        centred = ((table - table[0]) * (1 if weights is None else weights))[:, _varies(table)]
        if not centred.size:
            return cls(
                np.zeros((len(table), 1)),
                np.zeros(len(table), int),
                np.zeros((1, 1)),
                np.zeros(1, int),
            )
        centred -= centred.mean(0)
        centred /= np.abs(centred).max()
        first, twins = _distinct(centred)
        is_crowded = unround and FEW_ROWS < len(first) < CROWDED * len(table)
        steps = _steps(centred[first]) if is_crowded else np.zeros(centred.shape[1])
        sampled = np.repeat(np.arange(len(first)), np.bincount(twins) if steps.any() else 1)
        if len(sampled) > SAMPLE:
            sampled = np.sort(rng.choice(sampled, SAMPLE, replace=False))
        sample = centred[first[sampled]]
        sample += steps * rng.uniform(-0.5, 0.5, sample.shape)
        middle, axes = sample.mean(0), _axes(sample - sample.mean(0))
        return cls(centred @ axes - middle @ axes, twins, (sample - middle) @ axes, sampled)

    @property
    def distinct(self) -> int:
        return int(self.twins.max() + 1)

    @property
    def is_few_repeated(self) -> bool:
        """Then each distinct row is a cluster."""
        return len(self.sample) == self.distinct <= min(MAX_ALONE, len(self.all) / MANY_REPEATS)

    def labels_of_sample(self, labels: np.ndarray) -> np.ndarray:
        """Where equal rows differ in label, one is drawn, whatever their order and their names."""
        labels = numbered(labels)
        order = np.lexsort(
            (np.bincount(labels, np.sqrt(self.twins + 2))[labels].round(6), self.twins)
        )
        counts = np.bincount(self.twins)
        draws = np.random.default_rng(0).random(len(self.sampled)) * counts[self.sampled]
        return numbered(labels[order[(counts.cumsum() - counts)[self.sampled] + draws.astype(int)]])

    def spread(self, labels: np.ndarray) -> np.ndarray:
        """From the sample to all rows, numbered from the largest cluster down."""
        found, once = np.full(self.distinct, -1), np.bincount(self.sampled)[self.sampled] == 1
        found[self.sampled[once]] = labels[once]
        if (others := found < 0).any():
            rows = np.unique(self.twins, return_index=True)[1][others]
            voters = KNeighborsClassifier(VOTERS, weights="distance", algorithm="brute")
            found[others] = voters.fit(self.sample, labels).predict(self.all[rows])
        found = found[self.twins]
        return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]


def numbered(labels: np.ndarray) -> np.ndarray:
    """0, 1, ... in order of first appearance, so that equal partitions are equal arrays."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _varies(table: np.ndarray) -> np.ndarray:
    """[d]: by more than the rounding of floats."""
    return np.ptp(table, axis=0) > 1e-14 * np.abs(table[0])


def _distinct(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of each kind, and each row's kind: by distance from the centre, which no rotation or
    shuffle changes."""
    records = np.ascontiguousarray(centred + 0.0).view(f"V{8 * centred.shape[1]}").ravel()
    first, inverse = np.unique(records, return_index=True, return_inverse=True)[1:]
    distinct = centred[first]
    radii = np.einsum("nd,nd->n", distinct, distinct)
    order = np.lexsort((*distinct[:, :4].round(12).T, (radii / radii.max()).round(12)))
    return first[order], np.argsort(order)[inverse]


def _steps(table: np.ndarray) -> np.ndarray:
    """[d]: the spacing of each column whose values mostly lie evenly, and else 0."""
    gaps = [np.diff(np.unique(column)) for column in table.T]
    return np.array(
        [each.min() * (len(each) > 1 and np.median(each) < 1.001 * each.min()) for each in gaps]
    )


def _axes(centred: np.ndarray) -> np.ndarray:
    """[d, <= 50]. Each points the way that its component is skewed."""
    left, sizes, axes = np.linalg.svd(centred, full_matrices=False)
    kept = min(COMPONENTS, (sizes > 1e-9 * sizes[0]).sum())
    signs = np.where((left[:, :kept] ** 3).sum(0) < 0, -1, 1)
    return axes[:kept].T * signs * np.sqrt(len(centred)) / np.linalg.norm(sizes[:kept])
