import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import special_ortho_group
from sklearn import datasets

import rayirl
from rayirl.c2m import projection, shapes
from rayirl.c2m.agreement import accuracy
from rayirl.c2m.learner import Evaluation, Learner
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
    "one rounded Gaussian": (
        np.random.default_rng(0).normal(50, 1.5, 500).round(),
        np.zeros(500, int),
    ),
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
def test_results_are_invariant_to_order_shift_scale_and_rotation(model, name):
    (table, truth), rng = SETS[name], np.random.default_rng(0)
    order, labels = rng.permutation(len(table)), np.where(rng.random(len(table)) < 0.1, 0, truth)
    wider = np.c_[table, np.full(len(table), 7.0)] @ special_ortho_group.rvs(3, random_state=0)
    moved = np.tile(wider[order] * 1e-4 + 50, (2, 1))
    renamed = np.tile([f"group {-label}" for label in labels[order]], 2)
    assert model.score(moved, renamed) == pytest.approx(model.score(table, labels), abs=1e-4)
    assert accuracy(model.cluster(table)[order], model.cluster(moved)[: len(table)]) == 1
    evaluation = Evaluation.of(model, shapes.Labelled(table, truth), rng)
    assert evaluation.metrics()["eval/spearman"] < -0.9


def test_the_score_of_equal_rows_with_unequal_labels_ignores_their_order(model):
    order = np.random.default_rng(0).permutation(600)
    for table in (BLOBS.round(), np.tile(BLOBS[:150], (4, 1))):
        truth = model.cluster(table)
        corrupted = np.where(np.arange(600) > 400, order % 3, truth)
        assert model.score(table[order], 5 - corrupted[order]) == pytest.approx(
            model.score(table, corrupted), abs=1e-4
        )
        assert model.score(table, corrupted) < model.score(table, truth) - 0.1


@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(1, 4), st.integers(1, 5))
def test_any_small_table_gets_labels_and_the_k_asked_for(model, seed, rows, columns, k):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(rows, columns)).round(rng.integers(3)) * 10.0 ** rng.integers(-99, 99)
    distinct = len(np.unique(table + 0.0, axis=0))
    assert set(model.cluster(table, min(k, distinct))) == set(range(min(k, distinct)))
    assert len(labels := model.cluster(table)) == rows
    assert distinct == 1 or np.isfinite(model.score(table, labels))


def with_nuisance(seed):
    rng = np.random.default_rng(seed)
    table, labels = shapes.blobs(rng, 90)
    return shapes.Labelled(
        np.c_[table, rng.choice([-30, 30], (90, 3)) + rng.normal(size=(90, 3))], labels
    )


def test_a_fitted_projection_ignores_nuisance_columns(model, tmp_path):
    params, (table, truth) = C2MParams(train_data="x"), with_nuisance(9)
    Learner(params, list(map(with_nuisance, range(3))), 0).model.save(tmp_path)
    assert accuracy(truth, rayirl.load(tmp_path).cluster(table)) > 0.9
    assert accuracy(truth, model.cluster(table)) < 0.6
    assert projection.learn([SETS["blobs"]], params) is None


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
