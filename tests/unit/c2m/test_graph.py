import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from rayirl.c2m import shapes
from rayirl.c2m.graph import Graph


def test_the_spanning_tree_is_that_of_single_linkage():
    points = shapes.blobs(np.random.default_rng(0)).table
    graph = Graph(points)
    radii = np.sort(squareform(pdist(points)))[:, 1:8].mean(1)
    weights = np.maximum(squareform(pdist(points)), np.maximum(radii[:, None], radii))
    heights = linkage(squareform(weights, checks=False), "single")[:, 2]
    assert np.sort(graph.edge_sparsity[-199:]) == pytest.approx(graph.dimension * np.log(heights))
