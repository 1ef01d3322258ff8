"""Features of each cluster of one labelling, which do not depend on the data's dimension.

The factors and offsets in the returned lists only bring each feature to about unit scale. Trained
weights, including the shipped ones, depend on every number in this module.
"""

from functools import cached_property

import numpy as np

from rayirl.c2m.graph import Graph

WALK_STEPS = np.array([4, 32])
"""The lengths of the random walks of the diffusion features."""
MAX_AXES, POINTS_PER_AXIS = 6, 20
"""Gaussians are fitted on at most so many principal axes, and on fewer for few points."""
MARGIN = 0.38
"""A point is in the margin if it lies over this fraction of the way to another cluster's mean."""
EPSILON, POOLED_RIDGE, RADIUS_FLOOR = 1e-9, 1e-4, 1e-3
"""Regularisers that keep covariances invertible and denominators positive."""


class Clusters:
    """The k clusters of one labelling of a graph. Each group of features is a list of [k] arrays.

    `labels` must use every index from 0 to k - 1.
    """

    def __init__(self, graph: Graph, labels: np.ndarray) -> None:
        self.graph, self.labels, self.sizes = graph, labels, np.bincount(labels)
        self.count = len(self.sizes)
        self.targets = labels[graph.nearest]
        self.leaves = self.targets != labels[:, None]
        """[n, 15]: whether the edge to each neighbour leaves the point's cluster."""

    @cached_property
    def members(self) -> np.ndarray:
        """One-hot memberships [n, k]."""
        return np.eye(self.count)[self.labels]

    def features(self) -> list[np.ndarray]:
        """Return all 36 features. The first is the cluster's fraction of the points."""
        groups = [self.size, self.cut, self.outer_gap, self.inner_gap, self.diffusion, self.moments]
        return [each for group in (*groups, self.boundary, self.shape) for each in group()]

    def size(self) -> list[np.ndarray]:
        """Return the size as a fraction, a count and a ratio to the mean, and the dimension."""
        fraction = self.sizes / self.graph.size
        relative = np.log(fraction * self.count).clip(-3, 3)
        dimension = np.full(self.count, np.log(self.graph.dimension))
        return [fraction, np.log(self.sizes) / 2 - 2, relative, dimension]

    def cut(self) -> list[np.ndarray]:
        """Return five measures of how many edges leave the cluster.

        They are the fractions of edges that leave it among 3, 7 and 15 neighbours, the fraction of
        points with most of 7 neighbours outside, and the largest fraction to one other cluster.
        """
        targets, leaves = self.targets, self.leaves
        near = [leaves[:, : self.graph.scaled(count)].mean(1) for count in (3, 7, 15)]
        pairs = (self.labels[:, None] * self.count + targets)[leaves]
        edges = np.bincount(pairs, minlength=self.count**2).reshape(self.count, -1)
        largest = edges.max(1) / self.sizes / targets.shape[1]
        return [3 * np.sqrt(each) for each in (*map(self._mean, (*near, near[1] > 0.5)), largest)]

    def outer_gap(self) -> list[np.ndarray]:
        """Return the smallest drop in log density along an edge to another cluster.

        It is measured from the cluster's mean, from the lower of the two clusters' means, and from
        the lower of their peaks.
        """
        graph, saddles = self.graph, np.full((self.count, self.count), np.inf)
        one, other = (self.labels[end] for end in graph.edges)
        np.minimum.at(saddles, (one, other), graph.edge_sparsity)
        saddles = np.minimum(saddles, saddles.T)
        np.fill_diagonal(saddles, np.inf)
        mean, peak = self._mean(graph.sparsity), self._min(graph.sparsity)
        bases = (mean[:, None], *(np.maximum(own[:, None], own) for own in (mean, peak)))
        return [_squash((saddles - base).min(1)) for base in bases]

    def inner_gap(self) -> list[np.ndarray]:
        """Return the largest drops in log density that split off 5%, or 20%, of the cluster."""
        merges = self.graph.merges
        before = np.vstack([np.zeros(self.count), self.members[self.graph.order].cumsum(0)])
        left = before[merges.middle] - before[merges.start]
        smaller = np.minimum(left, before[merges.end] - before[merges.middle])
        min_size = self.graph.scaled(5)
        small, large = (smaller >= np.maximum(part * self.sizes, min_size) for part in (0.05, 0.2))
        return [
            _squash(np.where(splits, drop[:, None], 0).max(0, initial=0))
            for splits, drop in ((small, merges.gap), (small, merges.depth), (large, merges.gap))
        ]

    def diffusion(self) -> list[np.ndarray]:
        """Return the cluster's variance in each diffusion map, for each of `WALK_STEPS`.

        It is roughly the number of parts of the cluster between which a random walk has not mixed.
        """
        features = []
        for values, vectors in self.graph.spectra:
            variances = (self._mean(vectors**2) - self._mean(vectors) ** 2).clip(0)
            spread = values ** (2 * WALK_STEPS[:, None]) @ variances.T
            features += list(np.log1p(spread * self.sizes / self.graph.size))
        return features

    def moments(self) -> list[np.ndarray]:
        """Fit a Gaussian to each cluster, and return its gain, kurtosis, separation and margin.

        Covariances are shrunk towards the pooled one, with a prior of two points per axis. The gain
        is in log likelihood per point over a single Gaussian, less a penalty for the parameters.
        """
        points = self.graph.points[:, : min(MAX_AXES, 1 + self.graph.size // POINTS_PER_AXIS)]
        axes, offsets = points.shape[1], points - self._mean(points)[self.labels]
        products = (offsets[:, :, None] * offsets[:, None]).reshape(len(points), -1)
        total = points.T @ points / len(points) + EPSILON * np.eye(axes)
        pooled = products.mean(0).reshape(axes, axes) + POOLED_RIDGE * total
        covariances = self._mean(products).reshape(-1, axes, axes)
        covariances += (pooled - covariances) * (2 * axes / (self.sizes + 2 * axes))[:, None, None]
        gain = (np.linalg.slogdet(total)[1] - np.linalg.slogdet(covariances)[1]) / 2
        gain += np.log(self.sizes / self.graph.size) - axes * (axes + 3) / 4 / self.sizes
        kurtosis = self._min_kurtosis(products, covariances)
        return [_squash(4 * gain), _squash(2 * kurtosis), *self._separation(points, pooled)]

    def boundary(self) -> list[np.ndarray]:
        """Return six measures of the cluster's boundary, each larger the less it is a real one.

        Three are the log counts of the edges that cross it among 3, 7 and 15 neighbours: a slice
        of a long, thin group cuts a tiny fraction of its edges, but a gap cuts none. The fourth is
        relative to the count for a slice of a filled region. The last two are the log density on
        the boundary relative to the cluster's, by their means and by their peaks.
        """
        graph, counts = self.graph, []
        for neighbours in map(graph.scaled, (3, 7, 15)):
            points, ranks = np.nonzero(self.leaves[:, :neighbours])
            ends = np.r_[self.labels[points], self.targets[points, ranks]]
            counts.append(np.log1p(np.bincount(ends, minlength=self.count)) / 2 - 1)
        relative = counts[2] - (1 - 1 / graph.dimension) * np.log(self.sizes) / 2 + 1
        sparsity, leaving = graph.smooth_sparsity, self.leaves.sum(1)
        boundary = self._mean(leaving * (sparsity - self._mean(sparsity)[self.labels]))
        mean_drop = np.where(self._mean(leaving), boundary / (self._mean(leaving) + EPSILON), 3)
        peak_drop = self._min(np.where(leaving, sparsity, np.inf)) - self._min(sparsity)
        return [*counts, relative, -_squash(3 * mean_drop), 1 - _squash(3 * peak_drop)]

    def shape(self) -> list[np.ndarray]:
        """Return seven measures of the cluster's shape, and of how its points are spread.

        They are its radius in neighbour distances, its elongation and intrinsic dimension, the
        mean and spread of its log density, how evenly spaced it is, and its centroid silhouette.
        """
        graph, points, sparsity = self.graph, self.graph.points, self.graph.smooth_sparsity
        centres = self._mean(points)
        squared = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
        own = squared[np.arange(graph.size), self.labels].clip(0) + EPSILON
        other = np.where(self.members, 100 * own[:, None], squared).min(1).clip(0)
        silhouette = self._mean((other**0.5 - own**0.5) / np.maximum(other, own) ** 0.5)
        radius = np.log(self._mean(own)) / 2 - self._mean(graph.sparsity) / graph.dimension
        offsets = (points - centres[self.labels])[:, :MAX_AXES]
        covariances = self._mean((offsets[:, :, None] * offsets[:, None]).reshape(graph.size, -1))
        variances = np.linalg.eigvalsh(covariances.reshape(self.count, offsets.shape[1], -1))
        elongation = np.log(variances[:, -2:].clip(0) + EPSILON)
        ratios = np.log(graph.distances[:, -1:] / graph.distances)
        return [
            radius.clip(-2, 5) - 1,
            np.ptp(elongation, axis=1).clip(0, 8) / 2 - 0.5,
            -np.log(self._mean(ratios.mean(1)).clip(0.03, 2)) - 1,
            _squash(self._mean(sparsity) - np.median(sparsity)),
            np.log(self._std(sparsity) + 0.05) + 1,
            np.log(self._std(ratios[:, 0]) * graph.dimension + 0.05),
            5 * silhouette - 2.5,
        ]

    def _min_kurtosis(self, products: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        """Return the least eigenvalue of each cluster's excess kurtosis matrix.

        It is 0 for a Gaussian, and negative for a cluster that is bimodal in some direction.
        `products` [n, axes^2] are the outer products of the points' offsets from their centres.
        """
        axes = covariances.shape[1]
        precisions = np.linalg.inv(covariances).reshape(self.count, -1)
        mahalanobis = np.einsum("nd,nd->n", products, precisions[self.labels])
        whitening = np.linalg.inv(np.linalg.cholesky(covariances))
        fourth = self._mean(products * mahalanobis[:, None]).reshape(covariances.shape)
        second = self._mean(mahalanobis) / axes + RADIUS_FLOOR
        return np.linalg.eigvalsh(whitening @ fourth @ whitening.mT)[:, 0] / second**2 - (axes + 2)

    def _separation(self, points: np.ndarray, pooled: np.ndarray) -> list[np.ndarray]:
        """Return the separation from the nearest cluster, and the fraction of points in the margin.

        Separation is the distance between two centres along Fisher's discriminant, divided by the
        sum of the two clusters' standard deviations along it.
        """
        centres = self._mean(points)
        directions = np.linalg.solve(pooled, centres.T)
        along = (points - centres[self.labels]) @ directions
        along -= np.take_along_axis(along, self.labels[:, None], 1)
        widths, dots = np.sqrt(self._mean(along**2)), centres @ directions
        squared = (dots.diagonal() + dots.diagonal()[:, None] - 2 * dots).clip(0) + EPSILON
        separation = squared / (widths + widths.T + EPSILON)
        np.fill_diagonal(separation, np.inf)
        in_margin = self._mean((along / squared[self.labels]).max(1) > MARGIN)
        return [3 * np.log(separation.min(1).clip(0.5, 6) / 2), 5 * np.sqrt(in_margin)]

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """Average per-point values [n, ...] within each cluster: [k, ...]."""
        if values.ndim == 1:
            return np.bincount(self.labels, values) / self.sizes
        return self.members.T @ values / self.sizes[:, None]

    def _std(self, values: np.ndarray) -> np.ndarray:
        """Return the standard deviation [k] of per-point values [n] within each cluster."""
        return np.sqrt(self._mean((values - self._mean(values)[self.labels]) ** 2))

    def _min(self, values: np.ndarray) -> np.ndarray:
        """Return the least [k] of per-point values [n] within each cluster."""
        least = np.full(self.count, np.inf)
        np.minimum.at(least, self.labels, values)
        return least


def _squash(values: np.ndarray) -> np.ndarray:
    """Compress large values, including infinite ones, to under 4 in magnitude."""
    return np.arcsinh(values.clip(-20, 20))
