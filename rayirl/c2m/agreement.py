"""Measures of agreement between labellings, and corrupted copies of the true labels.

A labelling is an array [n] of cluster indices from 0.
"""

import numpy as np
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment


def renumber(labels: np.ndarray) -> np.ndarray:
    """Number clusters 0, 1, ... by first appearance, so that equal partitions are equal arrays."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def accuracy(truth: np.ndarray, labels: np.ndarray) -> float:
    """Return the fraction of points that the best one-to-one matching of clusters gets right."""
    counts = _contingency(truth, labels)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth))


def align(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each cluster the index of the true group that it matches, or else an unused index."""
    counts = _contingency(labels, truth)
    counts = np.pad(counts, [(0, max(counts.shape) - size) for size in counts.shape])
    return np.asarray(linear_sum_assignment(counts, maximize=True)[1][labels])


def adjusted_rand(truth: np.ndarray, labels: np.ndarray) -> float:
    """Return the adjusted Rand index (ARI), as scikit-learn's `adjusted_rand_score` does.

    It is computed for every candidate of every training set, where scikit-learn's input validation
    would take most of the time.
    """
    counts = _contingency(truth, labels)
    both, found, true = ((n * (n - 1.0)).sum() for n in (counts, counts.sum(0), counts.sum(1)))
    if found == true == both:
        return 1.0
    expected = found * true / (len(truth) * (len(truth) - 1))
    return float((both - expected) / ((found + true) / 2 - expected))


def mislabel(truth: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """Return a copy of `truth` with `count` random points moved to other clusters."""
    labels, clusters = truth.copy(), max(truth.max() + 1, 2)
    moved = rng.choice(len(truth), count, replace=False)
    labels[moved] = (labels[moved] + rng.integers(1, clusters, count)) % clusters
    return renumber(labels)


def max_mislabelled(truth: np.ndarray) -> int:
    """Return the number of mislabelled points at which a labelling is no better than random.

    Beyond it, the labelling approaches the truth again with its cluster indices permuted.
    """
    return int(len(truth) * (1 - 1 / max(truth.max() + 1, 2)))


def _contingency(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Count the points of each pair of true group and cluster: [groups, clusters]."""
    rows, columns = truth.max() + 1, labels.max() + 1
    return np.bincount(truth * columns + labels, minlength=rows * columns).reshape(rows, columns)
