"""Each cluster of a labelling as a few numbers that do not depend on the data's dimension."""

from functools import cached_property

import numpy as np

from rayirl.c2m.graph import Graph

FAR, GAUSSIAN_AXES = 20.0, 6
WALKS = np.array([4, 32])


class Clusters:
    """`labels` number k clusters from 0. Each group of features is a list of [k] arrays."""

    def __init__(self, graph: Graph, labels: np.ndarray) -> None:
        self.graph, self.labels, self.sizes = graph, labels, np.bincount(labels)
        self.count = len(self.sizes)
        self.members = np.eye(self.count)[labels]

    def features(self) -> np.ndarray:
        """[k, FEATURES]. The first is the cluster's share of the points."""
        groups = (self.size, self.cut, self.outer_gap, self.inner_gap, self.diffusion, self.moments)
        return np.array([each for group in groups for each in group()], np.float32).T

    def size(self) -> list[np.ndarray]:
        share, same = self.sizes / self.graph.size, np.ones(self.count)
        return [
            share,
            np.log(self.sizes) / 2 - 2,
            np.log(share * self.count).clip(-3, 3),
            same * np.log(self.graph.dimension),
        ]

    def cut(self) -> list[np.ndarray]:
        """The shares of links to other clusters, and to the one that gets most."""
        graph, theirs = self.graph, self.labels[self.graph.nearest]
        foreign = theirs != self.labels[:, None]
        near = [foreign[:, : graph.few(count)].mean(1) for count in (3, 7, 15)]
        pairs = np.bincount(
            (self.labels[:, None] * self.count + theirs)[foreign], None, self.count**2
        )
        closest = pairs.reshape(self.count, -1).max(1) / self.sizes / theirs.shape[1]
        return [3 * np.sqrt(each) for each in (*map(self._mean, (*near, near[1] > 0.5)), closest)]

    def outer_gap(self) -> list[np.ndarray]:
        """How far the density falls on the easiest way out, from the usual level and the peak."""
        graph, passes = self.graph, np.full((self.count, self.count), np.inf)
        one, other = (self.labels[end] for end in graph.links)
        np.minimum.at(passes, (one, other), graph.link_level)
        passes = np.minimum(passes, passes.T)
        np.fill_diagonal(passes, np.inf)
        peak = np.full(self.count, np.inf)
        np.minimum.at(peak, self.labels, graph.level)
        usual = self._mean(graph.level)
        bases = (usual[:, None], *(np.maximum(own[:, None], own) for own in (usual, peak)))
        return [_squashed((passes - base).min(1)) for base in bases]

    def inner_gap(self) -> list[np.ndarray]:
        """The deepest valley that parts off a twentieth, or a fifth, of the cluster."""
        merges = self.graph.merges
        before = np.vstack([np.zeros(self.count), self.members[self.graph.order].cumsum(0)])
        left, right = (
            np.abs(before[end] - before[merges.middle]) for end in (merges.start, merges.end)
        )
        smaller = np.minimum(left, right)
        fewest = self.graph.few(5)
        slight, large = (smaller >= np.maximum(part * self.sizes, fewest) for part in (0.05, 0.2))
        return [
            _squashed(np.where(parts, valley[:, None], 0).max(0, initial=0))
            for parts, valley in ((slight, merges.gap), (slight, merges.depth), (large, merges.gap))
        ]

    def diffusion(self) -> list[np.ndarray]:
        """About how many parts of the cluster a random walk of t steps still tells apart."""
        found = []
        for values, modes in self.graph.spectra:
            variances = (self._mean(modes**2) - self._mean(modes) ** 2).clip(0)
            spread = values ** (2 * WALKS[:, None]) @ variances.T
            found += list(np.log1p(spread * self.sizes / self.graph.size))
        return found

    def moments(self) -> list[np.ndarray]:
        """As Gaussians in the leading axes: the entropy gained, the flatness, and the separation.

        Separation is the distance to the nearest cluster, in deviations along Fisher's direction.
        """
        points = self.graph.points[:, : min(GAUSSIAN_AXES, 1 + self.graph.size // 20)]
        axes, centres = points.shape[1], self._mean(points)
        offsets = points - centres[self.labels]
        products = (offsets[:, :, None] * offsets[:, None]).reshape(len(points), -1)
        whole = points.T @ points / len(points) + 1e-9 * np.eye(axes)
        pooled = products.mean(0).reshape(axes, axes) + 1e-4 * whole
        own = self._mean(products).reshape(-1, axes, axes)
        own += (pooled - own) * (2 * axes / (self.sizes + 2 * axes))[:, None, None]
        gain = (np.linalg.slogdet(whole)[1] - np.linalg.slogdet(own)[1]) / 2
        gain += np.log(self.sizes / self.graph.size) - axes * (axes + 3) / 4 / self.sizes
        whitening = np.linalg.inv(np.linalg.cholesky(own))
        radii = np.einsum(
            "nd,nd->n", products, np.linalg.inv(own).reshape(self.count, -1)[self.labels]
        )
        fourth = whitening @ self._mean(products * radii[:, None]).reshape(own.shape) @ whitening.mT
        second = self._mean(radii) / axes + 1e-3
        flatness = np.linalg.eigvalsh(fourth)[:, 0] / second**2 - (axes + 2)
        directions = np.linalg.solve(pooled, centres.T)
        along = offsets @ directions
        along -= np.take_along_axis(along, self.labels[:, None], 1)
        widths, dots = np.sqrt(self._mean(along**2)), centres @ directions
        squared = (dots.diagonal() + dots.diagonal()[:, None] - 2 * dots).clip(0) + 1e-9
        apart = squared / (widths + widths.T + 1e-9)
        np.fill_diagonal(apart, np.inf)
        way = along / squared[self.labels]
        margin = self._mean(way.max(1) > 0.38)
        return [
            _squashed(4 * gain),
            _squashed(2 * flatness),
            3 * np.log(apart.min(1).clip(0.5, 6) / 2),
            5 * np.sqrt(margin),
        ]

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return self._weights @ values

    @cached_property
    def _weights(self) -> np.ndarray:
        return (self.members / self.sizes).T


def _squashed(gaps: np.ndarray) -> np.ndarray:
    return np.arcsinh(gaps.clip(-FAR, FAR))
