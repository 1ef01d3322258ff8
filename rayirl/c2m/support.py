"""Features that compare a cluster with the clusters of all the candidates.

A true group is proposed again and again, by different algorithms and for different numbers of
clusters, and no part of it has a real boundary. An arbitrary slice is proposed once or twice.
"""

import numpy as np
from scipy.sparse import csr_array

from rayirl.c2m.candidates import Candidates, Method
from rayirl.c2m.features import Clusters
from rayirl.c2m.params import cluster_counts

CONTAINED = 0.9
"""A cluster is a part of another if this fraction of its points is in that one."""
BOUNDARY_MEASURES = [1, 3, 4, 5]
"""The entries of `Clusters.boundary` by which other clusters are compared."""
NO_BOUNDARY = 3
"""The value of those where there is no cluster to compare."""


class Support:
    """The distinct clusters, P in all, of the candidates for one graph."""

    def __init__(self, candidates: Candidates) -> None:
        self.graph = graph = candidates.graph
        rows: dict[bytes, int] = {}
        members: list[np.ndarray] = []
        boundaries, proposed = [], []
        for method, labels in candidates.proposals(cluster_counts(graph.size)):
            clusters = Clusters(graph, labels)
            groups = np.split(np.argsort(labels, kind="stable"), clusters.sizes.cumsum()[:-1])
            for group, boundary in zip(groups, np.transpose(clusters.boundary()), strict=True):
                if (row := rows.setdefault(group.tobytes(), len(rows))) == len(members):
                    members.append(group)
                    boundaries.append(boundary[BOUNDARY_MEASURES])
                proposed.append((row, method))
        self.sizes = np.array(list(map(len, members)), np.float32)
        indices, starts = np.concatenate(members), np.cumsum([0, *map(len, members)])
        self.members = csr_array((np.ones(len(indices), np.float32), indices, starts))
        self.boundaries = np.array(boundaries, np.float32).T
        self.votes = np.zeros((len(members), len(Method)), np.float32)
        """[P, methods]: how often each method proposed exactly this cluster."""
        np.add.at(self.votes, tuple(np.transpose(proposed)), 1)

    def features(self, labels: np.ndarray) -> np.ndarray:
        """Return the critic's input [k, 51] for a labelling: its own features, then these."""
        clusters = Clusters(self.graph, labels)
        return np.array([*clusters.features(), *self._compare(clusters)], np.float32).T

    def _compare(self, clusters: Clusters) -> list[np.ndarray]:
        """Return 15 features [k] of each cluster.

        Four count each method's proposals of about the same cluster, and one those of a part of
        it. The others are the most real boundary, by each measure, of a part with 5% or 20% of its
        points, and of a larger cluster that contains it.
        """
        shared = (self.members @ clusters.members.astype(np.float32)).T
        own, others = clusters.sizes[:, None].astype(np.float32), self.sizes
        similarity = (shared / (own + others - shared)).clip(0.6) * 2.5 - 1.5
        votes = np.log1p((similarity * similarity * similarity) @ self.votes).T - 1
        inside = (shared >= CONTAINED * others) & (others >= self.graph.scaled(5))
        small, large = (
            inside & (others >= least * own) & (others <= (1 - least) * own)
            for least in (0.05, 0.2)
        )
        around = (shared >= CONTAINED * own) & (others >= 1.25 * own) & (others <= 4 * own)
        return [
            *votes,
            np.log1p((small * self.votes.sum(1)).max(1)) - 2,
            *(
                np.where(among, measure, NO_BOUNDARY).min(1)
                for among, count in ((small, 4), (large, 4), (around, 2))
                for measure in self.boundaries[:count]
            ),
        ]
