"""The directions that part a user's groups, where all their tables have the same columns."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
import scipy.linalg

from rayirl.c2m.agreement import adjusted_rand
from rayirl.c2m.candidates import candidates
from rayirl.c2m.graph import Graph
from rayirl.c2m.params import C2MParams
from rayirl.c2m.points import COMPONENTS, Points, numbered
from rayirl.c2m.shapes import Labelled

MAX_COLUMNS, TRIED_SETS, TRIED_ROWS, WORTHWHILE = 4_096, 4, 400, 0.05


def fit(sets: Sequence[Labelled]) -> np.ndarray:
    """[d, r]: Fisher's discriminants, each times the root of its between-group share."""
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
    return np.ascontiguousarray(weighted[:, -COMPONENTS:])


def learnt(sets: Sequence[Labelled], params: C2MParams) -> np.ndarray | None:
    """Unless it is asked for, it must bring better candidates on data that did not fit it."""
    if params.projection is False or not can_project(sets):
        return None
    if not params.projection:
        if len(sets) == 1:
            sets_apart = [Labelled(sets[0].table[n::2], sets[0].labels[n::2]) for n in (0, 1)]
        else:
            sets_apart = list(sets)
        trial, gains = fit(sets_apart[::2]), []
        for table, labels in sets_apart[1::2][:TRIED_SETS]:
            rows = np.random.default_rng(0).permutation(len(table))[:TRIED_ROWS]
            plain, projected = (
                Points.of(table[rows], params.scaling),
                Points.of(table[rows] @ trial, "none"),
            )
            gains.append(
                _best(projected, labels[rows], params) - _best(plain, labels[rows], params)
            )
        if fmean(gains) < WORTHWHILE:
            return None
    return fit(sets)


def can_project(sets: Sequence[Labelled]) -> bool:
    widths = {table.shape[1] for table, _ in sets}
    return len(widths) == 1 and max(widths) <= MAX_COLUMNS


def _best(points: Points, labels: np.ndarray, params: C2MParams) -> float:
    if len(points.sample) < 3:
        return 0
    found = candidates(Graph(points.sample), params.counts(len(points.sample)))
    return max(adjusted_rand(points.labels_of_sample(labels), each) for each in found)


def _group_means(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[n, d]: for each row, the mean of its group."""
    labels = numbered(labels)
    sums = np.zeros((labels.max() + 1, table.shape[1]))
    np.add.at(sums, labels, table)
    return (sums / np.bincount(labels)[:, None])[labels]
