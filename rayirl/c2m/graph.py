"""The nearest-neighbour graph of a set of points, with its spanning tree and its spectra."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse import csc_array
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import pdist, squareform

MAX_EIGENVECTORS, MAX_DIMENSION = 52, 20
SPARSE_FROM = 600
"""From this many points, shift-invert Lanczos iteration is quicker than a dense solver."""
SMALL_GRAPH = 80
"""With fewer points, neighbourhoods shrink in proportion, so that they stay within clusters."""


class Spectrum(NamedTuple):
    """The leading eigenvalues [L] and eigenvectors of a random walk on a graph, largest first."""

    values: np.ndarray
    vectors: np.ndarray
    """[n, L], each with a mean square of 1 under the walk's stationary distribution."""


class Merges(NamedTuple):
    """Single-linkage merges, each of the points `order[start:middle]` and `order[middle:end]`."""

    start: np.ndarray
    middle: np.ndarray
    end: np.ndarray
    gap: np.ndarray
    """The drop in log density from the mean of the sparser side to the edge that joins them."""
    depth: np.ndarray
    """The drop in log density from the lower of the two sides' peaks to that edge."""


class Graph:
    """The edges from each point to its 15 nearest neighbours, and a minimum spanning tree.

    With r_i the mean distance from point i to its 7 nearest neighbours, an edge's weight is the
    mutual reachability distance w = max(r_i, r_j, d_ij). In m intrinsic dimensions the density is
    proportional to w^-m. `sparsity` [n] and `edge_sparsity` hold the negative log densities m log r
    and m log w, whose differences are comparable across data sets. `edges` ends with the tree's.
    """

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.size = points, len(points)
        distances = squareform(pdist(points).round(10) + 1e-10)
        np.fill_diagonal(distances, np.inf)
        self.nearest = np.argsort(distances, kind="stable")[:, : self.scaled(15)]
        self.distances = np.take_along_axis(distances, self.nearest, 1)
        radii = self.distances[:, : self.scaled(7)].mean(1)
        # Levina and Bickel's maximum-likelihood estimate of the intrinsic dimension.
        log_ratio = np.log(self.distances[:, -1:] / self.distances).mean()
        self.dimension = float(
            np.clip(1 / (log_ratio + 1e-9), 1, min(MAX_DIMENSION, points.shape[1]))
        )
        self.sparsity = self.dimension * np.log(radii)
        weights = np.maximum(distances, np.maximum(radii[:, None], radii))
        self.order, self.parent = spanning_tree(weights)
        sources = np.repeat(np.arange(self.size), self.nearest.shape[1])
        tree = self.order[1:]
        self.edges = np.r_[sources, tree], np.r_[self.nearest.ravel(), self.parent[tree]]
        self.edge_sparsity = self.dimension * np.log(weights[self.edges])

    def scaled(self, count: int) -> int:
        """Return a number of neighbours or points, reduced for a small graph."""
        return min(math.ceil(count * min(self.size / SMALL_GRAPH, 1)), self.size - 1)

    @cached_property
    def smooth_sparsity(self) -> np.ndarray:
        """`sparsity` [n], twice averaged over each point's neighbours to reduce its noise."""
        return self.sparsity[self.nearest].mean(1)[self.nearest].mean(1)

    @cached_property
    def merges(self) -> Merges:
        """The single-linkage merges in which both sides have at least 5 points."""
        heights = np.r_[np.inf, self.edge_sparsity[1 - self.size :]]
        start, end, stack = np.zeros(self.size, int), np.full(self.size, self.size), [0]
        for index in range(1, self.size):
            while heights[stack[-1]] <= heights[index]:
                end[stack.pop()] = index
            start[index] = stack[-1]
            stack.append(index)
        middle = np.arange(self.size)
        middle = middle[np.minimum(middle - start, end - middle) >= self.scaled(5)]
        sparsity = self.sparsity[self.order]
        sides = [(sparsity[start[at] : at], sparsity[at : end[at]]) for at in middle]
        gap = heights[middle] - [max(left.mean(), right.mean()) for left, right in sides]
        depth = heights[middle] - [max(left.min(), right.min()) for left, right in sides]
        return Merges(start[middle], middle, end[middle], gap, depth)

    @cached_property
    def spectra(self) -> list[Spectrum]:
        """The spectra with 10 neighbours (robust to noise) and with 5 (follows thin shapes)."""
        return [self._spectrum(*map(self.scaled, counts)) for counts in ((10, 5), (5, 3))]

    def _spectrum(self, neighbours: int, scale_at: int) -> Spectrum:
        """Decompose the random walk whose affinities are exp(-d_ij^2 / (s_i s_j)).

        s_i is the distance from point i to its `scale_at`-th neighbour. A small affinity along the
        spanning tree keeps the graph connected.
        """
        near, scale = self.nearest[:, :neighbours], self.distances[:, scale_at - 1]
        affinity = np.zeros((self.size, self.size))
        kernel = np.exp(-(self.distances[:, :neighbours] ** 2) / scale[:, None] / scale[near])
        np.put_along_axis(affinity, near, kernel + 1e-4, 1)
        affinity[self.order[1:], self.parent[self.order[1:]]] += 1e-4
        affinity += affinity.T
        root = np.sqrt(affinity.sum(1))
        values, vectors = _top_eigenpairs(affinity / root / root[:, None])
        vectors = vectors / root[:, None] * np.linalg.norm(root)
        return Spectrum(values[::-1].clip(0, 1), vectors[:, ::-1].copy())


def _top_eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a normalised affinity matrix's top eigenvalues, ascending, and their vectors."""
    size = len(matrix)
    if size < SPARSE_FROM:
        top = (max(size - MAX_EIGENVECTORS, 0), size - 1)
        return scipy.linalg.eigh(matrix, subset_by_index=top)
    start = np.random.default_rng(0).random(size)
    return eigsh(csc_array(matrix), MAX_EIGENVECTORS, sigma=1 + 1e-4, v0=start)


def spanning_tree(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run Prim's algorithm, and return its order of visits [n] and each point's parent [n].

    Every single-linkage cluster is contiguous in that order, which SciPy's tree does not give.
    """
    size = len(weights)
    order, parent = np.zeros(size, int), np.zeros(size, int)
    cost, unvisited = np.full(size, np.inf), np.ones(size, bool)
    for index in range(1, size):
        last = order[index - 1]
        unvisited[last], cost[last] = False, np.inf
        closer = unvisited & (weights[last] < cost)
        cost[closer], parent[closer] = weights[last, closer], last
        order[index] = cost.argmin()
    return order, parent
