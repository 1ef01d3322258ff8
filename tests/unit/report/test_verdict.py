import numpy as np
import pytest

from rayirl.report import statistics
from rayirl.report.verdict import ConfigScores, decide_winner


def winner(table):
    entrants = [ConfigScores(str(n), "", row, statistics.iqm(row)) for n, row in enumerate(table)]
    return decide_winner(entrants, len(entrants)).winner


@pytest.mark.parametrize("shape", [(2, 3), (2, 5), (3, 10), (12, 3)])
def test_equal_configurations_seldom_have_a_winner(shape):
    rng, size = np.random.default_rng(0), (1000, *shape)
    for sweeps in (rng.lognormal(size=size), rng.normal(30 * rng.integers(2, size=size))):
        assert np.mean([winner(table) is not None for table in sweeps]) <= 0.05


def test_a_failed_seed_does_not_hand_the_win_to_a_worse_configuration():
    scores = {"best": [300, 301], "middle": [200, 201, 202], "worst": [100, 101, 102]}
    entrants = [
        ConfigScores(name, name, np.array(x), x[1], 3 - len(x)) for name, x in scores.items()
    ]
    assert decide_winner(entrants, 3).winner is None


def test_a_real_gap_is_found():
    sweeps = np.random.default_rng(0).normal([[0], [2]], size=(500, 2, 8))
    assert np.mean([winner(table) == "1" for table in sweeps]) >= 0.8
