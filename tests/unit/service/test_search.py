"""Halving and Optuna, on trials whose scores are a formula."""

import math
import random
from collections import defaultdict
from statistics import median

import pytest
from simulated_sweeps import BASE, planned, played

from rayirl import InputError
from rayirl.service.records.results import SweepResult
from rayirl.service.running import extension
from rayirl.service.running.halving import Halving
from rayirl.service.running.progress import ProgressDisplay
from rayirl.service.running.proposals import Proposer
from rayirl.service.running.scheduler import TrialUpdate
from rayirl.service.sweep import check

pytestmark = pytest.mark.usefixtures("home")
EIGHT = {"params": {"batch_size": {"grid": list(range(1, 9))}}, "seeds": [0, 1]}
ASHA, RANGE = {"scheduler": "asha"}, {"lr": {"loguniform": [1e-5, 1e-1]}}


def size(trial, steps=None):
    return trial.params["batch_size"]


def outcome(record):
    found = defaultdict(set)
    for trial in SweepResult.read(record).trials:
        found[size(trial)].add((trial.status, trial.metrics.get("env_steps")))
    return dict(found)


def finalists(record):
    return {key for key, ends in outcome(record).items() if ("finished", 10_000) in ends}


def test_the_rungs():
    assert Halving(0.2, 2, 8).rungs == [0.2, 0.4, 1]
    assert Halving(0.1, 3, 8).rungs == [0.1, 0.3, 1]
    assert Halving(0.9, 2, 8).rungs == [0.9, 1]


def test_seeds_are_scored_together():
    def lucky(trial, steps):  # The best single seed belongs to the worst configuration.
        return {(1, 0): 50, (1, 1): -60}.get((size(trial), trial.seed), size(trial))

    record = played(planned("a", **EIGHT, tune=ASHA), lucky)
    assert outcome(record) == (
        {n: {("pruned", 2000)} for n in (1, 2, 3, 4)}
        | {n: {("pruned", 4000)} for n in (5, 6)}
        | {n: {("finished", 10_000)} for n in (7, 8)}
    )
    result = SweepResult.read(record)
    assert (result.status, size(result.best)) == ("finished", 8)


@pytest.mark.parametrize("order", range(6))
def test_neither_timing_nor_an_interruption_changes_the_outcome(order):
    def noise(trial, steps):
        return random.Random(f"{order} {trial.id} {steps}").random()

    whole = played(planned("a", **EIGHT, tune=ASHA), noise, slots=1)
    broken = played(planned("b", **EIGHT, tune=ASHA), noise, 5 + 4 * order, order, slots=9)
    assert SweepResult.read(broken).status == "interrupted"
    assert outcome(played(broken, noise, order=order)) == outcome(whole)


@pytest.mark.parametrize(
    ("score", "mode", "expected"),
    [
        (size, "min", {1, 2}),
        (lambda t, steps: None if size(t) == 8 and t.seed else size(t), "max", {6, 7}),
        (lambda t, steps: None if size(t) == 1 else size(t), "min", {2, 3}),
        (lambda t, steps: size(t) if steps > 9000 else None, "max", set(range(1, 9))),
        (lambda t, steps: OSError() if size(t) == 8 and t.seed else size(t), "max", {6, 7}),
        (lambda t, steps: OSError() if size(t) > 6 and steps > 3000 else size(t), "max", {5, 6}),
        (lambda t, steps: math.nan if size(t) == 8 and steps > 1000 else size(t), "max", {6, 7}),
        (lambda t, steps: OSError(), "max", set()),
    ],
)
def test_missing_scores_and_failures_never_win(score, mode, expected):
    record = played(planned("a", **EIGHT, tune=ASHA | {"mode": mode}), score)
    assert finalists(record) == expected
    assert finalists(played(record, score)) == expected


def test_the_best_on_any_env_continues_with_all_its_envs():
    def score(trial, steps):
        return size(trial) * (1 if trial.env.id == "CartPole-v1" else -1000)

    envs = {"grid": ["CartPole-v1", "Acrobot-v1"]}
    record = played(planned("a", **EIGHT, env=envs, tune=ASHA), score)
    assert finalists(record) == {1, 2, 7, 8}
    assert all(len(ends) == 1 for ends in outcome(record).values())


def test_only_the_finalists_gain_seeds_and_steps():
    record = played(planned("a", **EIGHT, tune=ASHA), size, turns=9)
    with pytest.raises(InputError, match="Resume it as it is first"):
        extension.changed(record, ["stop.env_steps=20000"])
    record = played(record, size)
    longer = extension.changed(record, ["seeds=[0,1,2]", "stop.env_steps=20000"])
    record = played(extension.extend(record, longer), size)
    assert len(record.trials) == 18
    assert (outcome(record)[7], outcome(record)[6]) == ({("finished", 20_000)}, {("pruned", 4000)})


def test_rungs_are_fractions_of_a_stop_in_updates():
    by_updates = played(planned("a", **EIGHT, tune=ASHA, stop={"updates": 2500}), size)
    assert outcome(by_updates) == outcome(played(planned("b", **EIGHT, tune=ASHA), size))


def test_rungs_follow_the_nearer_of_two_limits():
    stop = {"env_steps": 1_000_000, "updates": 2500}
    ends = outcome(played(planned("a", **EIGHT, tune=ASHA, stop=stop), size))
    assert (ends[1], ends[5]) == ({("pruned", 2000)}, {("pruned", 4000)})
    assert ends[8] == {("finished", 10_000)}


def test_a_raised_stop_in_updates_extends_the_finalists_and_their_schedules():
    record = played(planned("a", **EIGHT, tune=ASHA, stop={"updates": 2500}), size)
    assert not extension.has_work(record, record.experiment)
    longer = extension.changed(record, ["stop.updates=5000"])
    assert extension.has_work(record, longer)
    record = played(extension.extend(record, longer), size)
    assert (outcome(record)[7], outcome(record)[6]) == ({("finished", 20_000)}, {("pruned", 4000)})
    assert not extension.has_work(record, record.experiment)
    best = SweepResult.read(record).best
    (fresh,) = check(BASE | {"params": best.swept, "stop": {"updates": 5000}}).trials
    assert (best.metrics["updates"], best.params) == (5000, fresh.params)


@pytest.mark.parametrize(
    ("stop", "override", "message"),
    [
        ({"updates": 2500}, "stop.updates=2000", "can only be raised, and it is 2500"),
        ({"updates": 2500}, "stop.env_steps=50000", "had no such limit"),
        ({"env_steps": 10_000}, "stop.updates=50000", "had no such limit"),
    ],
)
def test_resume_cannot_lower_or_add_a_limit(stop, override, message):
    with pytest.raises(InputError, match=message):
        extension.changed(planned("a", stop=stop), [override])


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({"stop": {"env_steps": 8000}}, "25%: 2,000 env steps, eval/return_mean 9;"),
        ({"stop": {"updates": 1000}}, "50%: 2,000 env steps, 500 updates, eval/return_mean 9;"),
        ({"algorithm": "c2m", "env": None, "stop": {"updates": 1000}}, "50%: 500 updates;"),
    ],
)
def test_the_progress_line_shows_the_first_clock_and_any_that_the_stop_limits(keys, line, capsys):
    record = planned("a", **keys)
    metrics = {"env_steps": 2000, "updates": 500, "eval/return_mean": 9}
    (trial_id,) = record.trials
    ProgressDisplay(record, 1, 0, quiet=False).update(trial_id, TrialUpdate(metrics, True))
    assert line in capsys.readouterr().err


def test_resuming_loses_no_trial_and_no_finalist():
    def flaky(trial, steps):
        return (
            OSError("no memory")
            if size(trial) == 8 or (size(trial), trial.seed) == (1, 1)
            else size(trial)
        )

    record = played(planned("a", **EIGHT, tune=ASHA), flaky)
    for seeds in ("seeds=[5,0,1]", "seeds=[6,5,0,1]"):
        record = played(extension.extend(record, extension.changed(record, [seeds])), size)
    ends = outcome(record)
    assert (len(record.trials), ends[1]) == (22, {("pruned", 2000), ("failed", None)})
    assert ends[6] == ends[7] == ends[8] == {("finished", 10_000)}


@pytest.mark.parametrize("more", [{}, ASHA])
def test_optuna_converges_and_survives_an_interruption(more):
    def score(trial, steps=None):
        return -abs(math.log10(trial.params["lr"]) + 4)

    tune = {"searcher": "optuna", "num_samples": 30} | more
    params = RANGE | {"hidden": {"choice": [[8], [8, 8]]}, "n_step": {"randint": [1, 4]}}
    record = played(planned("a", params=params, seeds=[0, 1], tune=tune), score, turns=25)
    assert extension.has_work(record, record.experiment)
    record = played(record, score)
    trials = SweepResult.read(record).trials
    assert (len(trials), len({trial.config_id for trial in trials})) == (60, 30)
    assert median(map(score, trials[30:])) > -0.5  # Random draws give -1.
    assert not extension.has_work(record, record.experiment)
    (again,) = check(BASE | {"params": trials[-1].swept, "seeds": [1]}).trials
    assert (again.id, again.params) == (trials[-1].id, trials[-1].params)


def test_optuna_tries_each_of_few_values_once_for_each_algorithm():
    params = {"batch_size": {"choice": [1, 2, 3, 4, 5]}}
    tune = {"searcher": "optuna", "num_samples": 7}
    record = played(planned("a", algorithm=["dqn", "c51"], params=params, tune=tune), size)
    found = sorted((each.stored.algorithm, size(each.stored)) for each in record.trials.values())
    assert found == [(name, n) for name in ("c51", "dqn") for n in range(1, 6)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (EIGHT, "params.batch_size: Optuna cannot take a grid"),
        ({"params": RANGE, "env_config": {"render_mode": {"choice": [None]}}}, "params alone"),
        (
            {"params": {"v_min": {"uniform": [0, 1.01]}, "v_max": 1}, "algorithm": "c51"},
            "below v_max",
        ),
        ({}, "nothing to search"),
        ({"params": RANGE, "tune": {"searcher": "optuna"}}, "number of configurations"),
        ({"tune": {"metric": "reward"}}, "Choose from: eval/return_mean"),
        ({"tune": {"grace": 0.5}}, "no effect without"),
        ({"tune": {"scheduler": "pbt"}}, "should be 'asha'"),
    ],
)
def test_a_search_that_cannot_work_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        check(BASE | {"tune": {"searcher": "optuna", "num_samples": 9}} | changes)


def test_each_proposal_gets_the_schedule_of_its_own_params():
    keys = {"stop": {"updates": 100}, "tune": {"searcher": "optuna", "num_samples": 12}}
    record = planned("a", params={"steps_per_update": {"randint": [1, 1000]}}, **keys)
    (trial,) = Proposer(record).propose({})
    assert trial.params["schedule_steps"] == 1_000 + 100 * trial.params["steps_per_update"]
