import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rayirl.report import statistics

scores = st.lists(st.integers(-20, 20), min_size=2, max_size=12).map(lambda x: np.array(x) / 4)


@given(scores, scores)
@pytest.mark.filterwarnings("ignore:Precision loss")
def test_the_statistics_are_scipys(x, y):
    assert statistics.iqm(x) == pytest.approx(stats.trim_mean(x, 0.25))
    probability = stats.mannwhitneyu(x, y).statistic / len(x) / len(y)
    assert statistics.improvement([x], [y]).value == pytest.approx(probability)
    if x.std() + y.std():
        p = stats.ttest_ind(x, y, equal_var=False, alternative="greater").pvalue
        assert statistics.welch(x * 1e200, y * 1e200) == pytest.approx(p)


def test_the_intervals_are_scipys():
    x, y = np.random.default_rng(0).normal([[0], [1]], size=(2, 12))

    def interval(statistic):
        found = stats.bootstrap((x, y), statistic, method="percentile", rng=0)
        return pytest.approx(tuple(found.confidence_interval), abs=0.03)

    assert statistics.iqm_estimate([x, y])[1:] == interval(
        lambda *both, axis: stats.trim_mean(np.concatenate(both, axis), 0.25, axis)
    )
    assert statistics.improvement([x], [y])[1:] == interval(
        lambda x, y, axis: (x[..., None] > y[..., None, :]).mean((-1, -2))
    )


def test_a_profile_by_hand():
    sample = [np.array([0, 0.5, 1, 1]), np.array([0.2, 0.6])]
    assert statistics.profile(sample, np.array([0, 0.5, 1]))[0].tolist() == [7 / 8, 1 / 2, 0]


@pytest.mark.filterwarnings("error")
def test_welchs_test_takes_constant_scores_without_a_warning():
    high, low = np.full(3, 500.0), np.full(3, 0.1)
    assert statistics.welch(high, low) == 0
    assert statistics.welch(low, high) == statistics.welch(high, high) == 1
    assert statistics.welch(0 * low, 0 * low) == 1
    assert 0 < statistics.welch(high, np.array([100.0, 200, 300])) < 0.05
