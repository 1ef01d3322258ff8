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
