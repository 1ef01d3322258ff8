import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from rayirl.c2m import kinds
from rayirl.c2m.features import Clusters
from rayirl.c2m.graph import Graph


def test_the_spanning_tree_is_that_of_single_linkage():
    points = kinds.blobs(np.random.default_rng(0)).table
    graph = Graph(points)
    radii = np.sort(squareform(pdist(points)))[:, 1:8].mean(1)
    weights = np.maximum(squareform(pdist(points)), np.maximum(radii[:, None], radii))
    heights = linkage(squareform(weights, checks=False), "single")[:, 2]
    assert np.sort(graph.edge_sparsity[-199:]) == pytest.approx(graph.dimension * np.log(heights))


@pytest.mark.parametrize("kind", [kinds.gaussians, kinds.tiles, kinds.separated])
def test_the_sparse_eigensolver_agrees_with_the_dense_one(kind, monkeypatch):
    points = kind(np.random.default_rng(1), 400).table
    dense = Graph(points).spectra
    monkeypatch.setattr("rayirl.c2m.graph.SPARSE_FROM", 0)
    for expected, found in zip(dense, Graph(points).spectra, strict=True):
        assert found.values == pytest.approx(expected.values, abs=1e-8)


def test_the_boundary_counts_the_edges_that_cross_it():
    """On a line of evenly spaced points, 7 neighbours are 4 on the left and 3 on the right."""
    graph = Graph(np.arange(100.0)[:, None])
    count = Clusters(graph, np.arange(100) // 50).boundary()[1]
    assert np.expm1(2 * (count + 1)) == pytest.approx([16, 16])
