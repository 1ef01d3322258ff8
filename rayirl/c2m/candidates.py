"""Clusterings of several kinds and every number of clusters, for the critic to choose among."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import softmax

from rayirl.c2m.graph import Graph, Spectrum
from rayirl.c2m.points import numbered

ROUNDS, GAUSSIAN_COUNT, GAUSSIAN_AXES, PRIOR_POINTS = 12, 12, 10, 5


def candidates(graph: Graph, counts: Sequence[int]) -> list[np.ndarray]:
    """Distinct labellings, each with one of these `counts` of clusters."""
    found = map(numbered, _proposals(graph, counts))
    return list({each.tobytes(): each for each in found if each.max() + 1 in counts}.values())


def _proposals(graph: Graph, counts: Sequence[int]) -> Iterator[np.ndarray]:
    tree = ward(graph.points)
    for count in counts:
        merged = fcluster(tree, count, "maxclust") - 1
        spectral = [_spectral(each, count) for each in graph.spectra if count <= len(each.values)]
        yield from (merged, compact := k_means(graph.points, merged), *spectral)
        if 1 < count <= GAUSSIAN_COUNT or len(counts) == 1:
            yield from (_gaussians(graph.points, start) for start in (compact, *spectral[:1]))
    for valleys in (graph.merges.gap, graph.merges.depth):
        yield from _cuts(
            graph, graph.merges.middle[np.argsort(-valleys, kind="stable")][: max(counts) - 1]
        )


def k_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Lloyd's rounds from these labels."""
    for _ in range(ROUNDS):
        members = _members(labels)
        centres = members.T @ points / members.sum(0)[:, None]
        before, labels = labels, (points @ centres.T - (centres**2).sum(1) / 2).argmax(1)
        if (before == labels).all():
            break
    return labels


def _spectral(spectrum: Spectrum, count: int) -> np.ndarray:
    """k-means on the sphere, from the pivoted QR of Damle, Minden and Ying (2019)."""
    modes = spectrum.modes[:, :count]
    directions = modes / np.linalg.norm(modes, axis=1, keepdims=True)
    pivots = scipy.linalg.qr(
        directions.T * np.linalg.norm(modes, axis=1) ** 0.1, mode="r", pivoting=True
    )[1]
    return k_means(directions, (directions @ directions[pivots[:count]].T).argmax(1))


def _gaussians(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """EM. Each covariance leans on the pooled one, so that small clusters stay sound."""
    points, shares = points[:, :GAUSSIAN_AXES], _members(labels)
    prior, floor = PRIOR_POINTS * points.shape[1], 1e-8 * np.eye(points.shape[1])
    for _ in range(ROUNDS):
        sizes = shares.sum(0) + 1e-9
        offsets = points - (shares.T @ points / sizes[:, None])[:, None]
        scatter = (offsets * shares.T[..., None]).mT @ offsets
        pooled = scatter.sum(0) / len(points) + floor
        roots = np.linalg.cholesky((scatter + prior * pooled) / (sizes + prior)[:, None, None])
        whitened = offsets @ np.linalg.inv(roots).mT
        heights = np.log(sizes) - np.log(roots.diagonal(0, 1, 2)).sum(1)
        shares = softmax(heights - np.einsum("knd,knd->nk", whitened, whitened) / 2, axis=1)
    return shares.argmax(1)


def _cuts(graph: Graph, places: np.ndarray) -> Iterator[np.ndarray]:
    """The spanning tree, with one more of the links at these places cut each time."""
    roots = graph.order[places]
    below = np.arange(graph.size)[:, None] == roots
    for point in graph.order[1:]:
        below[point] |= below[graph.parent[point]]
    labels = np.zeros(graph.size, int)
    for number, root in enumerate(roots):
        labels = np.where(below[:, number] & (labels == labels[root]), number + 1, labels)
        yield labels


def _members(labels: np.ndarray) -> np.ndarray:
    """[n, k], for the clusters that are not empty."""
    return (labels[:, None] == np.flatnonzero(np.bincount(labels))).astype(float)
