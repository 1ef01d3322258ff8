"""The choice of the weights to export."""

import numpy as np

from rayirl.evaluation.snapshots import select_snapshot


def test_only_a_clearly_better_snapshot_is_exported():
    rng, played = np.random.default_rng(0), []

    def play(mean, part):
        played.extend(returns := rng.normal(mean, 1, 100)[part])
        return returns

    def chosen(true_mean, score=5.0):
        played.clear()
        earlier = [{"score": score, "weights": true_mean} for _ in range(3)]
        return select_snapshot({"weights": 0.0}, earlier, play)["weights"]

    assert np.mean([chosen(1e-9) != 0 for _ in range(500)]) < 0.02
    assert all(chosen(1.0) == 1.0 for _ in range(50))
    assert (chosen(-5.0, score=-5.0), len(played)) == (0.0, 30)
    assert (chosen(9.0), len(played)) == (9.0, 60)


def test_a_snapshot_does_not_win_by_a_rare_loss_that_it_happened_to_miss():
    """It earns 2 more as a rule, and loses 100 in one episode of twenty."""
    rng = np.random.default_rng(0)

    def play(is_risky, part):
        return (is_risky * (2 - 100.0 * (rng.random(100) < 0.05)))[part]

    def wins(max_abs_return):
        earlier = [{"score": 2, "weights": 1}]
        return sum(
            select_snapshot({"weights": 0}, earlier, play, max_abs_return)["weights"]
            for _ in range(200)
        )

    assert wins(max_abs_return=100) == 0 and wins(max_abs_return=0) > 20
