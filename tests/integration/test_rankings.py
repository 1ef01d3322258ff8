"""Rankings and learning curves, as the commands, the report and MLflow show them."""

import shutil
from pathlib import Path

import mlflow
import pytest
from commands import in_process
from paths import STORED
from simulated_sweeps import planned, played

import rayirl
from rayirl.errors import RankingWarning
from rayirl.service.mirroring import tracking
from rayirl.service.models import model_folder
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.reporting import SweepReport


@pytest.fixture
def disputed(home):
    """The sweep `a`, whose mean and IQM favour different configurations."""

    def score(trial, _):
        return 450 if trial.params["batch_size"] == 2 else 500 if trial.seed else 100

    sweep = planned("a", params={"batch_size": {"grid": [1, 2]}}, seeds=list(range(5)))
    return played(sweep, score)


def test_every_command_says_where_the_rules_disagree(disputed, tmp_path):
    both = r"mean over seeds the best configuration is batch_size=2.*\(IQM\) it is batch_size=1"
    with pytest.warns(RankingWarning, match=both):
        model_folder("a")
    for command in (["report", "--out", tmp_path], ["list"], ["evaluate"], ["resume"]):
        assert "The rankings disagree" in in_process(command[0], "a", *command[1:]).stderr
    assert "The rankings disagree" in (tmp_path / "report.html").read_text()
    assert "The rankings disagree" in in_process("list", "a", "--json").json["notes"][0]


def test_explain_says_where_the_rules_disagree(disputed):
    for trial in disputed.trials.values():
        shutil.copytree(STORED / "model-2-meta", trial.model, dirs_exist_ok=True)
    done = in_process("explain", "a")
    assert done.returncode == 0 and "The rankings disagree" in done.stderr


def test_curves_show_training_and_rankings_the_exported_model(without_tune, home, tmp_path):
    experiment = {"name": "a", "env": "rayirl/TwoEnds-v0", "algorithm": "dqn"}
    experiment |= {"params": {"warmup_steps": 100, "hidden": [8]}, "stop": {"env_steps": 2000}}

    def export_the_worst(final, *_):
        """Negated values pick the action that pays 1, and not 5."""
        weights = final["weights"] | {
            name: -x for name, x in final["weights"].items() if name.startswith("head.linear")
        }
        return {"env_steps": 1000, "weights": weights}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rayirl.evaluation.q_evaluator.select_snapshot", export_the_worst)
        (first,) = rayirl.run(experiment, quiet=True).trials
        (done,) = rayirl.resume("a", ["stop.env_steps=3000"], quiet=True).trials
    assert first.metrics["eval/return_mean"] == done.metrics["eval/return_mean"] == 1
    (group,) = SweepReport.of([SweepRecord.find("a")]).comparison.groups
    training = [(1000, 5), (2000, 5), (3000, 5)]
    assert (group.runs[0].curves["eval/return_mean"], group.iqm.value) == (training, 1)
    client = mlflow.MlflowClient(tracking.tracking_uri())

    def history(name):
        return [(m.step, m.value) for m in client.get_metric_history(done.mlflow_run_id, name)]

    assert history("eval/return_mean") == training
    assert history("model/eval/return_mean") == [(2000, 1), (3000, 1)]
    in_process("report", "a", "--out", tmp_path)
    assert "an earlier snapshot" in Path(tmp_path, "report.html").read_text()
