"""Candidate clusterings from several classical algorithms, among which the critic chooses."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache
from itertools import islice

import numpy as np
import scipy.linalg
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import pdist, squareform

from rayirl.c2m.agreement import renumber
from rayirl.c2m.graph import Graph, spanning_tree

ITERATIONS = 12
"""The number of iterations of k-means and of EM."""
MIXTURE_MAX_CLUSTERS, MIXTURE_MAX_AXES, MIXTURE_PRIOR_POINTS = 12, 10, 5
"""The size limits of a Gaussian mixture, and its covariance prior's weight in points per axis."""
OVERLAPPING_MAX_CLUSTERS, OVERLAPPING_PRIOR_POINTS = 5, 0.1
"""The same for mixtures whose components cross or lie within each other."""
BALANCE_EXPONENTS = (0.15, 0.4)
"""How much `_balanced_cuts` prefers an edge with many points on both sides to a long one."""


class Method(IntEnum):
    """The families of algorithms that propose labellings."""

    CENTROID, SPECTRAL, MIXTURE, TREE = range(4)


class Candidates:
    """The labellings that classical algorithms propose for one graph. Each is computed once."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._ward = graph, ward(graph.points)
        self._tree = _euclidean_tree(graph.points)
        self._with_count = cache(self._with_count_uncached)

    def distinct(self, counts: Sequence[int]) -> list[np.ndarray]:
        """Return the distinct labellings whose number of clusters is one of `counts`."""
        found = (labels for _, labels in self.proposals(counts) if labels.max() + 1 in counts)
        return list({each.tobytes(): each for each in found}.values())

    def proposals(self, counts: Sequence[int]) -> Iterator[tuple[Method, np.ndarray]]:
        """Yield each method's labellings for these numbers of clusters, with repeats."""
        graph = self.graph
        for count in counts:
            yield from self._with_count(count, count <= MIXTURE_MAX_CLUSTERS or len(counts) == 1)
        for exponent in BALANCE_EXPONENTS:
            cuts = _balanced_cuts(*self._tree, exponent)
            yield from ((Method.TREE, cut) for cut in islice(cuts, min(max(counts), 20) - 1))
        for drops in (graph.merges.gap, graph.merges.depth):
            deepest = graph.merges.middle[np.argsort(-drops, kind="stable")][: max(counts) - 1]
            yield from ((Method.TREE, renumber(cut)) for cut in _tree_cuts(graph, deepest))

    def _with_count_uncached(self, count: int, mixtures: bool) -> list[tuple[Method, np.ndarray]]:
        """Cluster by Ward's method, k-means, spectral clustering and Gaussian mixtures.

        Mixtures also start from quantiles of the density and of the local direction, to find
        groups that lie within each other or cross.
        """
        points, spectra = self.graph.points, self.graph.spectra
        merged = fcluster(self._ward, count, "maxclust") - 1
        compact = _k_means(points, merged)
        spectral = [_spectral(s.vectors[:, :count]) for s in spectra if count <= len(s.values)]
        starts = (compact, *spectral[:1]) if mixtures and count > 1 else ()
        fitted = [_mixture(points, start, MIXTURE_PRIOR_POINTS) for start in starts]
        if 1 < count <= OVERLAPPING_MAX_CLUSTERS:
            for values in (self.graph.smooth_sparsity, _directions(self.graph)):
                ranks = np.argsort(np.argsort(values.round(8), kind="stable"))
                start = ranks * count // len(points)
                fitted.append(_mixture(points, start, OVERLAPPING_PRIOR_POINTS, 2 * ITERATIONS))
        found = {
            Method.CENTROID: [merged, compact],
            Method.SPECTRAL: spectral,
            Method.MIXTURE: fitted,
        }
        return [(method, renumber(each)) for method, some in found.items() for each in some]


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


def _mixture(
    points: np.ndarray, labels: np.ndarray, prior_points: float, iterations: int = ITERATIONS
) -> np.ndarray:
    """Fit a Gaussian mixture by EM from `labels`, and return each point's likeliest component.

    Each covariance is shrunk towards the pooled one, so that small clusters do not degenerate.
    """
    points, posteriors = points[:, :MIXTURE_MAX_AXES], _one_hot(labels)
    prior, ridge = prior_points * points.shape[1], 1e-8 * np.eye(points.shape[1])
    for _ in range(iterations):
        sizes = posteriors.sum(0) + 1e-9
        offsets = points - (posteriors.T @ points / sizes[:, None])[:, None]
        scatter = (offsets * posteriors.T[..., None]).mT @ offsets
        pooled = scatter.sum(0) / len(points) + ridge
        factors = np.linalg.cholesky((scatter + prior * pooled) / (sizes + prior)[:, None, None])
        whitened = offsets @ np.linalg.inv(factors).mT
        log_peaks = np.log(sizes) - np.log(factors.diagonal(0, 1, 2)).sum(1)
        logits = log_peaks[:, None] - np.einsum("knd,knd->kn", whitened, whitened) / 2
        likelihoods = np.exp(logits - logits.max(0))
        posteriors = (likelihoods / likelihoods.sum(0)).T
    return posteriors.argmax(1)


def _tree_cuts(graph: Graph, places: np.ndarray) -> Iterator[np.ndarray]:
    """Cut the spanning tree above each of `graph.order[places]`, and yield the labels so far."""
    roots = graph.order[places]
    below = np.arange(graph.size)[:, None] == roots
    for point in graph.order[1:]:
        below[point] |= below[graph.parent[point]]
    labels = np.zeros(graph.size, int)
    for number, root in enumerate(roots):
        labels = np.where(below[:, number] & (labels == labels[root]), number + 1, labels)
        yield labels


def _directions(graph: Graph) -> np.ndarray:
    """Return the angle [n] of each neighbourhood's main axis, on the first two principal axes."""
    plane = graph.points[:, :2] @ np.array([1, 1j])[: graph.points.shape[1]]
    return np.angle(((plane[graph.nearest] - plane[:, None]) ** 2).sum(1))


def _euclidean_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Euclidean minimum spanning tree, as two arrays.

    `below[i, j]` says whether point i is in the subtree of j, and `lengths[j]` is the distance from
    j to its parent.
    """
    distances = squareform(pdist(points).round(10))
    order, parent = spanning_tree(distances)
    below = np.eye(len(points), dtype=bool)
    for point in order[1:]:
        below[point] |= below[parent[point]]
    return below, distances[np.arange(len(points)), parent]


def _balanced_cuts(below: np.ndarray, lengths: np.ndarray, exponent: float) -> Iterator[np.ndarray]:
    """Cut a tree's edges one by one, and yield the labels after each.

    The next edge has the largest length times (points on its smaller side)^exponent. Like Genie
    (Gagolewski et al., 2016), this finds narrow gaps without splitting off stray points first.
    """
    labels, sizes = np.zeros(len(below), int), below.sum(0)
    for number in range(1, len(below)):
        smaller = np.minimum(sizes, np.bincount(labels)[labels] - sizes)
        root = (lengths * smaller**exponent).argmax()
        together = labels == labels[root]
        moved = together & below[:, root]
        sizes[together & below[root] & ~moved] -= sizes[root]
        labels = np.where(moved, number, labels)
        yield renumber(labels)


def _one_hot(labels: np.ndarray) -> np.ndarray:
    """Return one-hot memberships [n, k] of the clusters that are not empty."""
    return (labels[:, None] == np.flatnonzero(np.bincount(labels))).astype(float)
