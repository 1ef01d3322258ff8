"""A guard against cutting up a lump that stands far from all others.

The critic trains on groups that lie close. In many dimensions, where it is shown lumps that are
far apart, it rates a random slice off one of them about as highly as the whole.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rayirl.c2m.graph import Graph
from rayirl.c2m.points import numbered

LARGEST_ISLAND, MAX_CUT = 0.6, 0.2


def mended(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """Within an island of the graph, a cluster with many links to another one joins it."""
    near = graph.nearest[:, : graph.few(7)]
    own = np.broadcast_to(np.arange(graph.size)[:, None], near.shape)
    links = coo_array((np.ones(near.size), (own.ravel(), near.ravel())), (graph.size,) * 2)
    islands = connected_components(links, directed=False)[1]
    apart = np.bincount(islands)[islands] <= LARGEST_ISLAND * graph.size
    while True:
        shares = np.zeros((labels.max() + 1,) * 2)
        np.add.at(shares, (labels[own[apart]], labels[near[apart]]), 1)
        shares /= near.shape[1] * np.bincount(labels)[:, None]
        np.fill_diagonal(shares, 0)
        worst = shares.sum(1).argmax()
        if shares[worst].sum() <= MAX_CUT:
            return labels
        labels = numbered(np.where(labels == worst, shares[worst].argmax(), labels))
