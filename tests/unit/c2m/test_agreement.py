import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from rayirl.c2m.agreement import adjusted_rand, align


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_the_rand_index_is_scikit_learns(pairs):
    one, other = np.array(pairs).T
    assert adjusted_rand(one, other) == pytest.approx(adjusted_rand_score(one, other))


def test_clusters_take_the_numbers_of_the_groups_that_they_match():
    truth = np.array([0, 0, 0, 1, 1])
    assert align(truth, np.array([2, 2, 1, 0, 0])).tolist() == [0, 0, 2, 1, 1]
    assert align(1 - truth, np.zeros(5, int)).tolist() == [1] * 5
