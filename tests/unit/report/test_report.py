import csv
import random
import shlex
from pathlib import Path

import pytest
from commands import in_process
from matplotlib.figure import Figure
from scipy import stats
from simulated_sweeps import planned, played

from rayirl.data.sheets.cells import escape_formula
from rayirl.report import charts
from rayirl.report.groups import Group, Run
from rayirl.service.records.journal import Journal
from rayirl.service.records.results import SweepResult
from rayirl.service.running import extension
from rayirl.service.sweep import check

TWO = {"params": {"batch_size": {"grid": [1, 2]}}, "seeds": list(range(6))}


@pytest.fixture
def report(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = in_process("report", *arguments)
        run.err = done.stderr
        assert done.returncode == status, run.err
        return done.json or done.stdout

    return run


def apart(gap):
    return lambda trial, _: gap * trial.params["batch_size"] + random.Random(trial.id).random()


def test_a_winner_runs_again_on_fresh_seeds(report):
    played(planned("a", **TWO), apart(5))
    found = report("a", "--json")
    best, other = found["groups"]
    assert found["winner"] == found["winners"]["CartPole-v1"] == best["config_id"]
    assert (best["swept"], other["improvement"]) == ({"batch_size": 2}, 1)
    assert best["iqm_low"] < best["iqm"] == stats.trim_mean(best["scores"], 0.25) < best["iqm_high"]
    again = check(found["files"]["best"]).trials
    assert {trial.config_id for trial in again} == {best["config_id"]}
    assert min(trial.seed for trial in again) > 5
    assert report("a", "--json", "--mode=min")["winner"] == other["config_id"]


def test_without_a_winner_the_printed_command_adds_seeds(report):
    record = played(planned("my sweep", **TWO | {"seeds": [4]}), apart(5))
    assert "No winner" in report("my sweep")
    assert "one seed there is no interval" in report.err
    assert report("my sweep", "--json")["groups"][0]["iqm_low"] is None
    (line,) = [line for line in report.err.splitlines() if "rayirl resume" in line]
    *command, override = shlex.split(line)
    assert command == ["rayirl", "resume", "my sweep", "--set"]
    played(extension.extend(record, extension.changed(record, [override])), apart(5))
    assert "Winner: batch_size=2" in report("my sweep")


def test_several_envs_count_alike_whatever_their_scale(report):
    def score(trial, steps):
        gap = {"CartPole-v1": 5, "Acrobot-v1": 5, "MountainCar-v0": -5}[trial.env.id]
        return apart(gap)(trial, steps) * (1000 if gap < 0 else 1)

    envs = {"grid": ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]}
    played(planned("a", **TWO, env=envs), score)
    found = report("a", "--json")
    assert found["winner"] == found["winners"]["Acrobot-v1"] != found["winners"]["MountainCar-v0"]
    assert found["overall"][1]["improvement"] == pytest.approx(2 / 3)
    assert len(check(found["files"]["best"]).trials) == 18


def test_sweeps_pool_their_seeds_if_their_terms_agree(report):
    played(planned("a", **TWO), apart(0))
    played(planned("b", **TWO | {"seeds": [5, 6]}), apart(0))
    assert [group["seeds"] for group in report("a", "b", "a", "--json")["groups"]] == [7, 7]
    planned("c", stop={"env_steps": 5000})
    planned("d", tune={"metric": "train/loss"})
    for arguments, message in {
        ("a", "c"): "budgets differ",
        ("a", "d"): "--metric",
        ("a", "--metric=return"): "no trial logged",
        ("a", "--metric=env_steps"): "--mode",
    }.items():
        report(*arguments, status=2)
        assert message in report.err


def test_failed_and_unfinished_trials_give_no_winner(report):
    played(planned("failed", **TWO), lambda *_: OSError("no licence"))
    assert report("failed", "--json", status=1)["files"]["best"] is None
    assert "no licence" in report.err
    played(planned("part", **TWO), apart(5), turns=11)
    assert report("part", "--json")["winner"] is None
    assert "rayirl resume part" in report.err

    def survivors(trial, steps):
        return (
            OSError() if trial.params["batch_size"] == 2 and trial.seed > 2 else apart(5)(trial, 0)
        )

    played(planned("lucky", **TWO), survivors)
    assert report("lucky", "--json")["winner"] is None


def test_among_equal_seeds_the_page_shows_the_model_that_load_gives(report):
    record = played(planned("a", seeds=[0, 1, 2]), lambda *_: 500)
    for trial, steps in zip(record.trials.values(), (2000, 9000, 4000), strict=True):
        row = trial.latest_metrics() | {"model/env_steps": steps}
        Journal(trial, lease=trial.description).add_row(row)
    report("a")
    best = SweepResult.read(record).best
    assert best.metrics["model/env_steps"] == 9000
    assert f"Its model is <code>a/{best.id}" in Path("a-report/report.html").read_text()


def test_a_whole_number_param_has_whole_number_ticks():
    axes = Figure().subplots()
    groups = [Group("", None, "", [Run("", "", 0, "finished", 1)], swept={"n": n}) for n in (1, 3)]
    charts.against(axes, groups, "n", "score")
    assert [tick for tick in axes.get_xticks() if 1 <= tick <= 3] == [1, 2, 3]


def test_users_text_stays_text(report):
    texts = ["=cmd|'/c calc'!A0", "<script>alert(1)</script>", "$\\x$ [red]\x07"]
    wrappers = [{"gymnasium.wrappers:RecordEpisodeStatistics": {"stats_key": {"grid": texts}}}]
    played(planned("a", wrappers=wrappers), lambda *_: -1.5)
    assert "[red]" in report("a")
    assert "<script" not in Path("a-report/report.html").read_text()
    with open("a-report/report.csv") as file:
        first = next(csv.DictReader(file))
    assert (list(first.values())[-1], first["iqm"]) == (f"'{texts[0]}", "-1.5")
    assert list(map(escape_formula, ["-1e-3", "-A1", " @x", "+1+1"])) == [
        "-1e-3",
        "'-A1",
        "' @x",
        "'+1+1",
    ]
