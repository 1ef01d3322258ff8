"""What the neighbours of points say about them, before any labels."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.spatial.distance import pdist, squareform

MODES, MAX_DIMENSION = 52, 20
ENOUGH_POINTS = 80  # With fewer, a neighbourhood of full size would reach across clusters.


class Spectrum(NamedTuple):
    """Of the random walk on a neighbour graph, slowest first."""

    values: np.ndarray
    modes: np.ndarray
    """[n, L], each with a mean square of 1 under the walk's stationary law."""


class Merges(NamedTuple):
    """Where single linkage joins the runs `order[start:middle]` and `order[middle:end]`."""

    start: np.ndarray
    middle: np.ndarray
    end: np.ndarray
    gap: np.ndarray
    """The log density of the sparser side, less that of the link."""
    depth: np.ndarray
    """The same, from the lower of the two sides' peaks."""


class Graph:
    """With r_i the mean distance to 7 neighbours, a link weighs w = max(r_i, r_j, d_ij).

    In m intrinsic dimensions a density is w^-m, so `level` = m log w compares across data sets.
    """

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.size = points, len(points)
        distances = squareform(pdist(points).round(10) + 1e-10)
        np.fill_diagonal(distances, np.inf)
        self.nearest = np.argsort(distances, kind="stable")[:, : self.few(15)]
        self.lengths = np.take_along_axis(distances, self.nearest, 1)
        radii = self.lengths[:, : self.few(7)].mean(1)
        # Levina and Bickel's estimate.
        growth = np.log(self.lengths[:, -1:] / self.lengths).mean()
        self.dimension = float(np.clip(1 / (growth + 1e-9), 1, min(MAX_DIMENSION, points.shape[1])))
        self.level = self.dimension * np.log(radii)
        weights = np.maximum(distances, np.maximum(radii[:, None], radii))
        self.order, self.parent = _spanning_tree(weights)
        own = np.repeat(np.arange(self.size), self.nearest.shape[1])
        tree = self.order[1:]
        self.links = np.r_[own, tree], np.r_[self.nearest.ravel(), self.parent[tree]]
        self.link_level = self.dimension * np.log(weights[self.links])

    def few(self, count: int) -> int:
        return min(math.ceil(count * min(self.size / ENOUGH_POINTS, 1)), self.size - 1)

    @cached_property
    def merges(self) -> Merges:
        """Those that join two runs of 5 points or more."""
        heights = np.r_[np.inf, self.link_level[1 - self.size :]]
        start, end, waiting = np.zeros(self.size, int), np.full(self.size, self.size), [0]
        for place in range(1, self.size):
            while heights[waiting[-1]] <= heights[place]:
                end[waiting.pop()] = place
            start[place] = waiting[-1]
            waiting.append(place)
        middle = np.arange(self.size)
        middle = middle[np.minimum(middle - start, end - middle) >= self.few(5)]
        level = self.level[self.order]
        sides = [(level[start[at] : at], level[at : end[at]]) for at in middle]
        gap, depth = (
            heights[middle] - [max(measure(one), measure(other)) for one, other in sides]
            for measure in (np.ndarray.mean, np.ndarray.min)
        )
        return Merges(start[middle], middle, end[middle], gap, depth)

    @cached_property
    def spectra(self) -> list[Spectrum]:
        """A wide graph, which noise does not break, and a narrow one, which follows thin shapes."""
        return [self._spectrum(self.few(10), self.few(5)), self._spectrum(self.few(5), self.few(3))]

    def _spectrum(self, neighbours: int, scale_at: int) -> Spectrum:
        """Affinities are exp(-d^2 / s_i s_j), with s the distance to a near neighbour."""
        near, scale = self.nearest[:, :neighbours], self.lengths[:, scale_at - 1]
        affinity = np.zeros((self.size, self.size))
        closeness = np.exp(-(self.lengths[:, :neighbours] ** 2) / scale[:, None] / scale[near])
        np.put_along_axis(affinity, near, closeness + 1e-4, 1)
        affinity[self.order[1:], self.parent[self.order[1:]]] += 1e-4
        affinity += affinity.T
        root = np.sqrt(affinity.sum(1))
        slowest = (max(self.size - MODES, 0), self.size - 1)
        values, vectors = scipy.linalg.eigh(
            affinity / root / root[:, None], subset_by_index=slowest
        )
        modes = vectors / root[:, None] * np.linalg.norm(root)
        return Spectrum(values[::-1].clip(0, 1), modes[:, ::-1].copy())


def _spanning_tree(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Prim's order of visits, in which each single-linkage cluster is a run, and the parents."""
    size = len(weights)
    order, parent = np.zeros(size, int), np.zeros(size, int)
    reach, unseen = np.full(size, np.inf), np.ones(size, bool)
    for place in range(1, size):
        last = order[place - 1]
        unseen[last], reach[last] = False, np.inf
        closer = unseen & (weights[last] < reach)
        reach[closer], parent[closer] = weights[last, closer], last
        order[place] = reach.argmin()
    return order, parent
