"""A linear projection that separates the user's groups, for tables with the same columns."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
import scipy.linalg

from rayirl.c2m.agreement import adjusted_rand, renumber
from rayirl.c2m.candidates import Candidates
from rayirl.c2m.graph import Graph
from rayirl.c2m.layout import Labelled
from rayirl.c2m.params import C2MParams
from rayirl.c2m.points import MAX_COMPONENTS, Points

MAX_INPUTS = 4_096
"""The most columns for which a projection is fitted."""
VALIDATION_SETS, VALIDATION_ROWS, MIN_GAIN = 4, 400, 0.05
"""The most data on which a projection is validated, and the gain in ARI that it must bring."""


def learn(sets: Sequence[Labelled], params: C2MParams) -> np.ndarray | None:
    """Return a projection [d, r] if `params` ask for one, or leave it open and it helps."""
    if params.projection is False or not can_project(sets):
        return None
    return _fit(sets) if params.projection or _validation_gain(sets, params) >= MIN_GAIN else None


def can_project(sets: Sequence[Labelled]) -> bool:
    """Return whether there are sets, all with one number of columns that is within the limit."""
    widths = {table.shape[1] for table, _ in sets}
    return len(widths) == 1 and max(widths) <= MAX_INPUTS


def _fit(sets: Sequence[Labelled]) -> np.ndarray:
    """Return Fisher's linear discriminants [d, r].

    Each is weighted by the square root of the fraction of its variance that lies between groups.
    """
    tables = [table - table.mean(0) for table, _ in sets]
    means = [_group_means(table, each.labels) for table, each in zip(tables, sets, strict=True)]
    between = np.vstack(means)
    within = np.vstack(tables) - between
    spans = np.ptp(np.vstack(tables), axis=0)
    spans[spans == 0] = 1
    between, within = ((each / spans).T @ (each / spans) / len(each) for each in (between, within))
    columns, rows = len(spans), sum(map(len, tables))
    within += (columns / rows * within.trace() / columns + 1e-9) * np.eye(columns)
    ratios, directions = scipy.linalg.eigh(between, within)
    weighted = directions * np.sqrt(ratios.clip(0) / (1 + ratios)) / spans[:, None]
    return np.ascontiguousarray(weighted[:, -MAX_COMPONENTS:])


def _validation_gain(sets: Sequence[Labelled], params: C2MParams) -> float:
    """Fit on half of the sets, and return the mean gain in the best candidate's ARI on the others.

    A single set is split by rows.
    """
    if len(sets) == 1:
        sets = [Labelled(sets[0].table[n::2], sets[0].labels[n::2]) for n in (0, 1)]
    projection, gains = _fit(sets[::2]), []
    for table, labels in sets[1::2][:VALIDATION_SETS]:
        rows = np.random.default_rng(0).permutation(len(table))[:VALIDATION_ROWS]
        before = _best_ari(Points.of(table[rows], params.scaling), labels[rows], params)
        after = _best_ari(Points.of(table[rows] @ projection, "none"), labels[rows], params)
        gains.append(after - before)
    return fmean(gains)


def _best_ari(points: Points, labels: np.ndarray, params: C2MParams) -> float:
    """Return the highest adjusted Rand index (ARI) that any candidate clustering reaches."""
    if len(points.sample) < 3:
        return 0
    found = Candidates(Graph(points.sample)).distinct(params.cluster_counts(len(points.sample)))
    return max(adjusted_rand(points.labels_of_sample(labels), each) for each in found)


def _group_means(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Replace each row by the mean of its group: [n, d]."""
    labels = renumber(labels)
    sums = np.zeros((labels.max() + 1, table.shape[1]))
    np.add.at(sums, labels, table)
    return (sums / np.bincount(labels)[:, None])[labels]
