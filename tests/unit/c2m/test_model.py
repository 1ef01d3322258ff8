import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import special_ortho_group
from sklearn import datasets

import rayirl
from rayirl.c2m import kinds, projection
from rayirl.c2m.agreement import accuracy
from rayirl.c2m.graph import Graph
from rayirl.c2m.layout import Labelled
from rayirl.c2m.learner import Evaluation, Learner
from rayirl.c2m.neighbours import NeighbourCritic, consensus
from rayirl.c2m.older_critics import merge_slices
from rayirl.c2m.params import C2MParams
from rayirl.nn.adam import Adam

BLOBS, TRUTH = datasets.make_blobs(600, centers=[[0, 0], [6, 0], [0, 6]], random_state=1)
GRID = np.indices((30, 20)).reshape(2, -1).T
SETS = {
    "moons": datasets.make_moons(200, noise=0.05, random_state=0),
    "circles": datasets.make_circles(200, factor=0.5, noise=0.05, random_state=0),
    "blobs": kinds.blobs(np.random.default_rng(0)),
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
    "a small group far away": (np.r_[BLOBS, BLOBS[:40] / 9 + 900], np.r_[TRUTH, [3] * 40]),
    "two intervals": (np.random.default_rng(0).random(600) + 9 * (TRUTH > 0), 1 * (TRUTH > 0)),
    "long lines": (np.c_[np.arange(900) // 3, np.arange(900) % 3 * 40], np.arange(900) % 3),
    "two grids": (GRID + [[1.5, 0]] * (GRID[:, :1] >= 15), (GRID[:, 0] >= 15) * 1),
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
    evaluation = Evaluation.of(model, Labelled(table, truth), rng)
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
    table, labels = kinds.blobs(rng, 90)
    return Labelled(np.c_[table, rng.choice([-30, 30], (90, 3)) + rng.normal(size=(90, 3))], labels)


def test_a_fitted_projection_ignores_nuisance_columns(model, tmp_path):
    params, (table, truth) = C2MParams(train_data="x"), with_nuisance(9)
    Learner(params, list(map(with_nuisance, range(3))), 0).model.save(tmp_path)
    assert accuracy(truth, rayirl.load(tmp_path).cluster(table)) > 0.9
    assert accuracy(truth, model.cluster(table)) < 0.6
    assert projection.learn([SETS["blobs"]], params) is None


def test_a_projection_matches_columns_by_name(tmp_path):
    params, (table, truth), names = C2MParams(train_data="x"), with_nuisance(9), list("abcde")
    Learner(params, list(map(with_nuisance, range(3))), 0, names).model.save(tmp_path)
    own, frame = rayirl.load(tmp_path), pd.DataFrame(table, columns=names)
    shuffled = frame[list("edcab")].rename(columns=str.upper).assign(more=np.arange(90) % 2 * 999)
    assert accuracy(truth, own.cluster(table)) > 0.9
    assert own.cluster(shuffled).tolist() == own.cluster(table).tolist()
    estimator = rayirl.Critic2Metric(own).fit(shuffled)
    assert estimator.predict(shuffled).tolist() == own.cluster(table).tolist()
    with pytest.warns(UserWarning, match="no column 'a'"):
        own.cluster(frame.rename(columns={"a": "z"}))


@pytest.mark.parametrize("seed", range(8))
def test_one_distant_row_is_the_second_cluster(model, seed):
    rng = np.random.default_rng(seed)
    rows, columns = [8, 12, 30, 100][seed % 4], 1 + seed // 2
    table = np.r_[rng.normal(0, 0.002, (rows, columns)), np.full((1, columns), 0.55)]
    assert np.bincount(model.cluster(table, 2)).tolist() == [rows, 1]


@pytest.mark.parametrize("seed", range(8))
def test_one_distant_row_does_not_change_the_others_clusters(model, seed):
    table = np.random.default_rng(seed).normal(0, 0.002, ([8, 12, 30, 100][seed % 4], 4))
    labels = model.cluster(np.r_[table, [[0.55] * 4]])
    assert accuracy(model.cluster(table), labels[:-1]) == 1


def test_the_consensus_passes_over_a_lone_winner():
    lone, *alike = np.array([[0, 1] * 5, [0] * 5 + [1] * 5, [0] * 4 + [1] * 6, [0] * 6 + [1] * 4])
    assert (consensus([lone, *alike], np.array([0.81, 0.8, 0.8, 0.8])) == alike[0]).all()
    assert (consensus([lone, *alike], np.array([0.99, 0.8, 0.8, 0.8])) == lone).all()


def test_an_older_critics_slices_of_a_distant_group_are_merged():
    table, truth = SETS["far apart in 40 dimensions"]
    sliced = np.where((truth == 0) & (np.arange(300) % 2 == 0), 5, truth)
    assert accuracy(truth, merge_slices(Graph(table), sliced)) == 1


def test_a_checkpoint_of_a_smaller_critic_trains_on():
    params = C2MParams(generate="blobs", sets=1)
    old, new = Learner(params, [], 0), Learner(params, [], 0)
    old.model.critic = NeighbourCritic(23, 32)
    old.optimizer = Adam(old.model.critic.parameters())
    new.restore(old.state())
    assert [new.update(n) for n in range(3)] == [old.update(n) for n in range(3)]


@pytest.mark.parametrize("kind", kinds.KINDS, ids=lambda kind: kind.__name__)
def test_generated_sets_are_finite_and_labelled(kind):
    for seed in range(20):
        table, labels = kind(np.random.default_rng(seed), 70 + 30 * seed)
        assert np.isfinite(table).all() and len(table) == len(labels) > 30
        assert np.bincount(labels).all()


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
