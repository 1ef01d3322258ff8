import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform
from scipy.stats import special_ortho_group
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import rayirl
from rayirl.c2m import projection, shapes
from rayirl.c2m.agreement import accuracy, adjusted_rand, matched
from rayirl.c2m.clique import Clique
from rayirl.c2m.graph import Graph
from rayirl.c2m.learner import Check, Learner
from rayirl.c2m.params import C2MParams

BLOBS, TRUTH = datasets.make_blobs(600, centers=[[0, 0], [6, 0], [0, 6]], random_state=1)
SETS = {
    "moons": datasets.make_moons(200, noise=0.05, random_state=0),
    "circles": datasets.make_circles(200, factor=0.5, noise=0.05, random_state=0),
    "blobs": shapes.blobs(np.random.default_rng(0)),
    "wine": datasets.load_wine(return_X_y=True),
    "more than the sample": datasets.make_blobs(5000, 6, centers=4, random_state=0),
    "far apart in 40 dimensions": datasets.make_blobs(300, 40, centers=5, random_state=2),
    "one cluster": (np.random.default_rng(0).normal(size=(200, 3)), np.zeros(200, int)),
    "six rows": (np.array([[0], [0.1], [0.3], [9], [9.2], [9.3]]), np.arange(6) // 3),
    "three rows, repeated": (np.tile(np.eye(3), (30, 1)), np.arange(90) % 3),
    "whole numbers": (BLOBS.round(), TRUTH),
    "one rounded bell": (np.random.default_rng(0).normal(50, 1.5, 500).round(), np.zeros(500, int)),
    "two runs": (np.tile([1, 2, 3, 4, 5, 101, 102, 103, 104, 105], 20), np.arange(200) // 5 % 2),
    "an outlier": (np.r_[BLOBS, [[-9999, 0]]], np.r_[TRUTH, 0]),
    "one row, repeated": (np.ones((9, 2)), np.zeros(9, int)),
}


@pytest.fixture(scope="module")
def model():
    return rayirl.load("rayirl/c2m")


@pytest.mark.parametrize("name", SETS)
def test_the_shipped_model_finds_the_clusters(model, name):
    table, truth = SETS[name]
    labels = model.cluster(table)
    assert accuracy(truth, labels) > 0.95
    assert (np.diff(np.bincount(labels)) <= 0).all()


@pytest.mark.parametrize("name", ["moons", "blobs"])
def test_only_the_geometry_counts(model, name):
    (table, truth), rng = SETS[name], np.random.default_rng(0)
    order, labels = rng.permutation(len(table)), np.where(rng.random(len(table)) < 0.1, 0, truth)
    wider = np.c_[table, np.full(len(table), 7.0)] @ special_ortho_group.rvs(3, random_state=0)
    moved = np.tile(wider[order] * 1e-4 + 50, (2, 1))
    renamed = np.tile([f"group {-label}" for label in labels[order]], 2)
    assert model.score(moved, renamed) == pytest.approx(model.score(table, labels), abs=1e-4)
    assert accuracy(model.cluster(table)[order], model.cluster(moved)[: len(table)]) == 1
    assert Check.of(model, shapes.Labelled(table, truth), rng).metrics()["eval/spearman"] < -0.9


def test_equal_rows_with_unequal_labels_count_in_any_order(model):
    order = np.random.default_rng(0).permutation(600)
    for table in (BLOBS.round(), np.tile(BLOBS[:150], (4, 1))):
        truth = model.cluster(table)
        spoilt = np.where(np.arange(600) > 400, order % 3, truth)
        assert model.score(table[order], 5 - spoilt[order]) == pytest.approx(
            model.score(table, spoilt), abs=1e-4
        )
        assert model.score(table, spoilt) < model.score(table, truth) - 0.1


@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(1, 4), st.integers(1, 5))
def test_any_small_table_gets_labels_and_the_k_asked_for(model, seed, rows, columns, k):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(rows, columns)).round(rng.integers(3)) * 10.0 ** rng.integers(-99, 99)
    distinct = len(np.unique(table + 0.0, axis=0))
    assert set(model.cluster(table, min(k, distinct))) == set(range(min(k, distinct)))
    assert len(labels := model.cluster(table)) == rows
    assert distinct == 1 or np.isfinite(model.score(table, labels))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_the_rand_index_is_scikit_learns(pairs):
    one, other = np.array(pairs).T
    assert adjusted_rand(one, other) == pytest.approx(adjusted_rand_score(one, other))


def test_the_spanning_tree_is_that_of_single_linkage():
    points = SETS["blobs"].table
    graph = Graph(points)
    radii = np.sort(squareform(pdist(points)))[:, 1:8].mean(1)
    weights = np.maximum(squareform(pdist(points)), np.maximum(radii[:, None], radii))
    heights = linkage(squareform(weights, checks=False), "single")[:, 2]
    assert np.sort(graph.link_level[-199:]) == pytest.approx(graph.dimension * np.log(heights))


def test_the_cliques_closed_form_is_the_printed_network():
    critic, points, labels = Clique(), torch.randn(12, 50), torch.arange(12) % 5 // 2
    adjacency = (labels[:, None] == labels).float()
    adjacency /= adjacency.sum(0).sqrt() * adjacency.sum(1, keepdim=True).sqrt()
    z = (
        adjacency
        @ (adjacency @ points @ critic.encoder[0].weight.T).relu()
        @ critic.encoder[2].weight.T
    )
    printed = (z.T @ z / 12)[tuple(torch.triu_indices(16, 16))]
    torch.testing.assert_close(critic.embed(points, labels[None])[0], printed.detach())


def with_nuisance(seed):
    rng = np.random.default_rng(seed)
    table, labels = shapes.blobs(rng, 90)
    return shapes.Labelled(
        np.c_[table, rng.choice([-30, 30], (90, 3)) + rng.normal(size=(90, 3))], labels
    )


def test_examples_teach_which_columns_matter(model, tmp_path):
    params, (table, truth) = C2MParams(train_data="x"), with_nuisance(9)
    Learner(params, list(map(with_nuisance, range(3))), 0).model.save(tmp_path)
    assert accuracy(truth, rayirl.load(tmp_path).cluster(table)) > 0.9
    assert accuracy(truth, model.cluster(table)) < 0.6
    assert projection.learnt([SETS["blobs"]], params) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 1], [2, np.nan]],), "row 1, column 1 is nan"),
        (([[0, 1]],), "2 rows"),
        (([["a"], ["b"]],), "real numbers"),
        (([[0], [1, 2]],), "real numbers"),
        ((np.eye(3), 4), "distinct rows"),
        ((np.broadcast_to(0.0, (10**9, 2)),), "past the limit"),
    ],
)
def test_bad_arrays_are_refused(model, arguments, message):
    with pytest.raises(rayirl.InputError, match=message):
        model.cluster(*arguments)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator():
    check_estimator(rayirl.Critic2Metric())
    table, truth = SETS["moons"]
    pipeline = make_pipeline(StandardScaler(), rayirl.Critic2Metric())
    assert accuracy(truth, pipeline.fit_predict(table)) == 1
    assert accuracy(truth, pipeline.predict(table + 0.01)) == 1


def test_clusters_take_the_numbers_of_the_groups_that_they_match():
    truth = np.array([0, 0, 0, 1, 1])
    assert matched(truth, np.array([2, 2, 1, 0, 0])).tolist() == [0, 0, 2, 1, 1]
    assert matched(1 - truth, np.zeros(5, int)).tolist() == [1] * 5
