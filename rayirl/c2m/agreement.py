"""How well a labelling agrees with the truth, and labellings that agree less."""

import numpy as np
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment

from rayirl.c2m.points import numbered


def accuracy(truth: np.ndarray, labels: np.ndarray) -> float:
    """The share of points that the best one-to-one matching of clusters gets right."""
    counts = _counts(truth, labels)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth))


def matched(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`labels`, each numbered as the group that it matches. Spare ones get numbers of their own."""
    counts = _counts(labels, truth)
    counts = np.pad(counts, [(0, max(counts.shape) - size) for size in counts.shape])
    return np.asarray(linear_sum_assignment(counts, maximize=True)[1][labels])


def adjusted_rand(truth: np.ndarray, labels: np.ndarray) -> float:
    """scikit-learn's checks of its input would take most of the time of building a set."""
    counts = _counts(truth, labels)
    both, ours, theirs = ((n * (n - 1.0)).sum() for n in (counts, counts.sum(0), counts.sum(1)))
    expected = ours * theirs / max(len(truth) * (len(truth) - 1), 1)
    return (
        1.0
        if ours == theirs == both
        else float((both - expected) / ((ours + theirs) / 2 - expected))
    )


def mislabelled(truth: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """With `count` points moved to other clusters."""
    labels, clusters = truth.copy(), max(truth.max() + 1, 2)
    moved = rng.choice(len(truth), count, replace=False)
    labels[moved] = (labels[moved] + rng.integers(1, clusters, count)) % clusters
    return numbered(labels)


def most_mislabelled(truth: np.ndarray) -> int:
    """Past this many, a labelling comes nearer to the truth again, under other names."""
    return int(len(truth) * (1 - 1 / max(truth.max() + 1, 2)))


def _counts(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    rows, columns = truth.max() + 1, labels.max() + 1
    return np.bincount(truth * columns + labels, minlength=rows * columns).reshape(rows, columns)
