"""The two ranking rules, and which rows belong to a learning curve."""

import warnings
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated_sweeps import planned, played

from rayirl import SweepResult, TrialResult
from rayirl.report import ranking
from rayirl.report.comparison import Comparison
from rayirl.report.groups import Group, Run
from rayirl.service.models import model_folder
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.reporting import SweepReport
from rayirl.service.records.rows import curve


def trial(config, env, seed, score, **metrics):
    status = "failed" if score is None else "finished"
    described = (f"{config}{seed}", config, env, {}, config, seed, {}, {})
    return TrialResult(*described, status, {"score": score} | metrics, None, None, None, [])


def result_of(*rows, mode="max"):
    """Each row is (configuration, env, score), where no score is a failure."""
    seeds = [[each[:2] for each in rows[:n]].count(row[:2]) for n, row in enumerate(rows)]
    trials = [trial(*row[:2], seed, row[2]) for row, seed in zip(rows, seeds, strict=True)]
    return SweepResult("sweep", "", "score", mode, trials)


def best_of(*rows, mode="max"):
    best = result_of(*rows, mode=mode).best
    return best and (best.config_id, best.metrics["score"])


def test_the_best_trial_of_the_best_mean():
    rows = [("a", "x", 9), ("a", "x", 0), ("b", "x", 5), ("b", "x", 6)]
    assert (best_of(*rows), best_of(*rows, mode="min")) == (("b", 6), ("a", 0))


def test_a_tie_on_one_env_leaves_the_choice_to_the_others():
    rows = [("a", "x", 500), ("b", "x", 500), ("a", "y", -500), ("b", "y", -80)]
    assert best_of(*rows) == ("b", 500)


def test_failed_seeds_count_against_a_configuration():
    assert best_of(("a", "x", 400), ("a", "x", None), ("b", "x", 398), ("b", "x", 398))[0] == "b"
    assert best_of(("a", "x", None)) is None


def test_among_equal_seeds_the_longest_trained_model_is_best():
    trials = [trial("a", "x", n, 5, **{"model/env_steps": n}) for n in (1000, 5000, 2000)]
    assert SweepResult("sweep", "", "score", "max", trials).best is trials[1]


@given(
    st.lists(st.integers(0, 8), min_size=30, max_size=30),
    st.sampled_from(["x", "xy"]),
    st.sampled_from(["max", "min"]),
)
def test_a_note_is_given_exactly_where_the_report_prefers_another(scores, envs, mode):
    samples = iter(scores)
    rows = [(config, env, next(samples)) for config in "abc" for env in envs for _ in range(5)]
    result = result_of(*rows, mode=mode)
    groups = [
        Group(own[0].config_id, own[0].env, "", runs)
        for own in result.groups()
        if (runs := [Run("", t.id, t.seed, t.status, t.metrics["score"]) for t in own])
    ]
    leader = Comparison([], "score", mode, groups, "score").leader
    standings = ranking.standings(result._results())
    assert standings[leader] == pytest.approx(max(standings.values()))
    assert bool(result.notes) == (standings[result.best.config_id] < max(standings.values()))


def test_rules_that_agree_need_no_note(home):
    keys = {"params": {"batch_size": {"grid": [1, 2]}}, "seeds": list(range(5))}
    played(planned("a", **keys), lambda t, _: 500 if t.seed or t.params["batch_size"] == 2 else 1)
    with warnings.catch_warnings(action="error"):
        folder = model_folder("a")
    assert folder.parent.name.startswith(SweepReport.of([SweepRecord.find("a")]).comparison.leader)


def test_cvars_of_different_levels_get_a_warning():
    levels = {"a": 0.01, "b": 0.5}
    trials = [
        trial(c, "x", 0, 0, **{"eval/cvar": x, "eval/cvar_level": x}) for c, x in levels.items()
    ]
    assert "these differ" in SweepResult("sweep", "", "eval/cvar", "max", trials).notes[0]


def test_cvars_under_different_discounts_get_a_warning():
    def notes(*gammas):
        scored = {x: trial(str(x), "x", 0, 0, **{"eval/cvar": x}) for x in gammas}
        trials = [replace(each, params={"gamma": x}) for x, each in scored.items()]
        return SweepResult("sweep", "", "eval/cvar", "max", trials).notes

    assert "by its own gamma" in notes(0.9, 0.99)[0]
    assert not notes(0.9)


def test_cvars_with_and_without_a_bootstrap_get_a_warning():
    def notes(cut_share):
        ours = {"eval/cvar": 2, "eval/predicted_cvar": 2, "eval/cut_share": cut_share}
        trials = [trial("a", "x", 0, 0, **ours), trial("b", "x", 0, 0, **{"eval/cvar": 1})]
        return SweepResult("sweep", "", "eval/cvar", "max", trials).notes

    assert "beyond a time limit" in notes(0.5)[0]
    assert not notes(0)


def test_a_stored_row_of_an_exported_snapshot_is_no_point_of_the_curve():
    rows = [{"step": step, "metrics": {"eval/x": step}} for step in (1, 2, 3)]
    rows[1]["metrics"] |= {"model/env_steps": 1}
    rows[2]["metrics"] |= {"model/env_steps": 3}
    assert curve(rows, "eval/x") == [(1, 1), (3, 3)]
