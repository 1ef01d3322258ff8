"""Candidate clusterings from several classical algorithms, among which the critic chooses."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import softmax

from rayirl.c2m.agreement import renumber
from rayirl.c2m.graph import Graph

ITERATIONS = 12
"""The number of iterations of k-means and of EM."""
MIXTURE_MAX_CLUSTERS, MIXTURE_MAX_AXES, MIXTURE_PRIOR_POINTS = 12, 10, 5
"""The size limits of a Gaussian mixture, and its covariance prior's weight in points per axis."""


def candidates(graph: Graph, counts: Sequence[int]) -> list[np.ndarray]:
    """Return distinct labellings whose number of clusters is one of `counts`."""
    found = map(renumber, _proposals(graph, counts))
    return list({each.tobytes(): each for each in found if each.max() + 1 in counts}.values())


def _proposals(graph: Graph, counts: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield labellings by Ward's method, k-means, spectral clustering, EM and tree cuts."""
    tree = ward(graph.points)
    for count in counts:
        merged = fcluster(tree, count, "maxclust") - 1
        spectral = [
            _spectral(s.vectors[:, :count]) for s in graph.spectra if count <= len(s.values)
        ]
        yield from (merged, compact := _k_means(graph.points, merged), *spectral)
        if 1 < count <= MIXTURE_MAX_CLUSTERS or len(counts) == 1:
            yield from (_mixture(graph.points, start) for start in (compact, *spectral[:1]))
    for drops in (graph.merges.gap, graph.merges.depth):
        deepest = graph.merges.middle[np.argsort(-drops, kind="stable")][: max(counts) - 1]
        yield from _tree_cuts(graph, graph.order[deepest])


def _k_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Refine `labels` by Lloyd's algorithm. Clusters that become empty are dropped."""
    for _ in range(ITERATIONS):
        members = _one_hot(labels)
        centres = members.T @ points / members.sum(0)[:, None]
        before, labels = labels, (points @ centres.T - (centres**2).sum(1) / 2).argmax(1)
        if (before == labels).all():
            break
    return labels


def _spectral(vectors: np.ndarray) -> np.ndarray:
    """Cluster the normalised rows of k eigenvectors [n, k] into k clusters by k-means.

    The initial centres come from a pivoted QR decomposition (Damle, Minden and Ying, 2019).
    """
    norms = np.linalg.norm(vectors, axis=1)
    directions = vectors / norms[:, None]
    pivots = scipy.linalg.qr(directions.T * norms**0.1, mode="r", pivoting=True)[1]
    return _k_means(directions, (directions @ directions[pivots[: vectors.shape[1]]].T).argmax(1))


def _mixture(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit a Gaussian mixture by EM from `labels`, and return each point's likeliest component.

    Each covariance is shrunk towards the pooled one, so that small clusters do not degenerate.
    """
    points, posteriors = points[:, :MIXTURE_MAX_AXES], _one_hot(labels)
    prior, ridge = MIXTURE_PRIOR_POINTS * points.shape[1], 1e-8 * np.eye(points.shape[1])
    for _ in range(ITERATIONS):
        sizes = posteriors.sum(0) + 1e-9
        offsets = points - (posteriors.T @ points / sizes[:, None])[:, None]
        scatter = (offsets * posteriors.T[..., None]).mT @ offsets
        pooled = scatter.sum(0) / len(points) + ridge
        factors = np.linalg.cholesky((scatter + prior * pooled) / (sizes + prior)[:, None, None])
        whitened = offsets @ np.linalg.inv(factors).mT
        log_peaks = np.log(sizes) - np.log(factors.diagonal(0, 1, 2)).sum(1)
        posteriors = softmax(log_peaks - np.einsum("knd,knd->nk", whitened, whitened) / 2, axis=1)
    return posteriors.argmax(1)


def _tree_cuts(graph: Graph, roots: np.ndarray) -> Iterator[np.ndarray]:
    """Cut each of `roots` from its parent in the spanning tree, and yield the labels after each."""
    below = np.arange(graph.size)[:, None] == roots
    for point in graph.order[1:]:
        below[point] |= below[graph.parent[point]]
    labels = np.zeros(graph.size, int)
    for number, root in enumerate(roots):
        labels = np.where(below[:, number] & (labels == labels[root]), number + 1, labels)
        yield labels


def _one_hot(labels: np.ndarray) -> np.ndarray:
    """Return one-hot memberships [n, k] of the clusters that are not empty."""
    return (labels[:, None] == np.flatnonzero(np.bincount(labels))).astype(float)
