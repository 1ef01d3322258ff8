"""A correction that stored critics with 23 features need.

They were trained on groups that lie close together. Given distant groups in many dimensions, they
score a random slice of one about as highly as the whole group.
"""

import numpy as np
from scipy.sparse import coo_array, csgraph

from rayirl.c2m.agreement import renumber
from rayirl.c2m.graph import Graph

MAX_COMPONENT, MAX_CUT = 0.6, 0.2


def merge_slices(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """Merge clusters that are arbitrary slices of an isolated group of points.

    Within each connected component that holds at most `MAX_COMPONENT` of the points, a cluster is
    merged into its main neighbour if over `MAX_CUT` of its edges leave it.
    """
    targets = graph.nearest[:, : graph.scaled(7)]
    sources = np.indices(targets.shape)[0]
    pairs = (sources.ravel(), targets.ravel())
    edges = coo_array((np.ones(targets.size), pairs), (graph.size, graph.size))
    components = csgraph.connected_components(edges, directed=False)[1]
    isolated = np.bincount(components)[components] <= MAX_COMPONENT * graph.size
    while True:
        cuts = np.zeros((labels.max() + 1,) * 2)
        np.add.at(cuts, (labels[sources[isolated]], labels[targets[isolated]]), 1)
        cuts /= targets.shape[1] * np.bincount(labels)[:, None]
        np.fill_diagonal(cuts, 0)
        worst = cuts.sum(1).argmax()
        if cuts[worst].sum() <= MAX_CUT:
            return labels
        labels = renumber(np.where(labels == worst, cuts[worst].argmax(), labels))
