"""The tables that commands print."""

from dataclasses import replace

import pytest

from rayirl.cli import tables
from rayirl.service.records.results import SweepResult
from rayirl.service.sweep import check


@pytest.mark.parametrize(
    ("algorithms", "header", "progress"),
    [
        (["flow_dqn", "dqn"], "env steps", "4,000"),
        (["bc", "maxent_irl"], "updates", "1,000"),
        (["c2m"], "updates", "1,000"),
        (["bc", "dist_irl"], "env steps", "4,000"),
    ],
)
def test_trials_show_the_clock_that_all_their_algorithms_share(home, algorithms, header, progress):
    plan = check({"env": "CartPole-v1", "algorithm": "dqn", "stop": {"iterations": 1}})
    result = SweepResult.read(plan.create())
    metrics = {"env_steps": 4000, "updates": 1000}
    trials = [replace(result.trials[0], algorithm=name, metrics=metrics) for name in algorithms]
    column = tables.trials(replace(result, trials=trials)).columns[3]
    assert (column.header, set(column.cells)) == (header, {progress})


@pytest.mark.parametrize(
    ("scores", "size", "shown"),
    [
        ([], 0, ""),
        ([0.0, 0.0], 0, "0 ± 0"),
        ([494.7, 500, 500], 0, "498.2 ± 3.1"),
        ([4.99700, 4.99707], 0, "4.997 ± 0"),
        ([-1.27e-8, -1.28e-8], 0.07, "0 ± 0"),
        ([3e-7], 0, "3e-07"),
        ([34321.0, 36321.0], 0, "35320 ± 1400"),
    ],
)
def test_a_summary_shows_no_digits_that_are_negligible_beside_the_scores(scores, size, shown):
    assert tables.mean_and_std(scores, size) == shown


@pytest.mark.parametrize(
    ("ids", "whose"),
    [("a", "the best trial"), ("abc", "the best trial and 2 others"), ("bc", "2 trials")],
)
def test_a_note_says_whether_it_concerns_the_best_trial(ids, whose):
    assert tables.counted_notes({"Mind.": list(ids)}, "a") == [f"Note ({whose}): Mind."]
