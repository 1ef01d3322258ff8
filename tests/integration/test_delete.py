"""`rayirl delete`, with a real MLflow store."""

import shutil
from dataclasses import replace

import pytest
from commands import in_process
from mlflow.entities import ViewType
from paths import STORED
from stack import MISSING, Stack

import rayirl
from rayirl.io import fs
from rayirl.service.mirroring import tracking
from rayirl.service.privacy import environment
from rayirl.service.records import lease
from rayirl.service.records.record import SweepRecord
from rayirl.service.sweep import check

POLE = {"env": "CartPole-v1", "algorithm": "dqn", "stop": {"iterations": 1}}


@pytest.fixture
def record(home):
    return SweepRecord(shutil.copytree(STORED / "sweep-2", home / "sweep-2"))


def refusal(*arguments):
    done = in_process("delete", *arguments)
    assert done.returncode == 2
    return done.stdout + done.stderr


def test_runs_go_to_the_bin_and_registered_models_stay(record):
    other = check(POLE | {"name": record.name, "storage": record.folder.parent / "other"}).create()
    for each in (record, other):
        assert in_process("sync", each.folder).returncode == 0
    client, (run,), (trial,) = tracking.connect(), record.run_ids().values(), record.trials.values()
    parent = client.get_run(run).data.tags["mlflow.parentRunId"]
    client.create_registered_model("kept")
    client.create_model_version("kept", f"runs:/{run}/model", run)
    client.create_model_version("kept", trial.model.as_uri())
    assert "models:/kept/2 was registered from" in refusal("sweep-2", "--yes")
    client.delete_model_version("kept", "2")
    weights = rayirl.load("sweep-2").stored()[1]

    def binned():
        experiment = client.get_run(run).info.experiment_id
        return [x.info.run_id for x in client.search_runs([experiment], "", ViewType.DELETED_ONLY)]

    said = refusal("sweep-2")
    assert f"Would remove {record.folder}" in said and "1 run to the bin" in said
    assert (trial.model.exists(), binned()) == (True, [])
    done = in_process("delete", "sweep-2", "--yes")
    assert (done.returncode, "models:/kept/1 is registered" in done.stdout) == (0, True)
    assert (record.folder.exists(), binned()) == (False, [parent])
    for name, weight in rayirl.load("models:/kept/1").stored()[1].items():
        assert (weight == weights[name]).all()
    for name in {"sweep-2", record.name}:
        assert in_process("sync", check(POLE | {"name": name}).create().folder).returncode == 0


def test_nothing_else_is_removed(record, home, tmp_path, monkeypatch):
    before = set(home.rglob("*"))
    with lease.holding(record.folder):
        assert "is running" in refusal("sweep-2", "--yes")
    for other in (home, "", ".", f"sweep-2/{next(iter(record.trials))}", record.folder / "trials"):
        assert "no sweep" in refusal(other, "--yes")
    (tmp_path / "sweep.json").write_text('{"method": "bayes"}')
    assert "is not a rayirl sweep" in refusal(tmp_path, "--yes")
    (record.folder / "notes.txt").touch()
    assert "not part of the sweep: notes.txt" in refusal("sweep-2", "--yes")
    (record.folder / "notes.txt").unlink()
    with environment({"MLFLOW_TRACKING_URI": "nowhere://store"}):
        assert "the sweep was not deleted" in refusal("sweep-2", "--yes")
    assert before <= set(home.rglob("*"))

    (record.folder / "inputs").symlink_to(tmp_path)
    monkeypatch.chdir(record.folder / "trials")
    assert in_process("delete", "..", "--yes").returncode == 0
    assert (list(home.iterdir()), (tmp_path / "sweep.json").exists()) == ([], True)


@pytest.mark.skipif("weed" in MISSING, reason="It needs SeaweedFS.")
def test_a_sweep_in_s3(home):
    with Stack() as stack:
        keys = {name: value for name, value in stack.variables.items() if name.startswith("AWS_")}
        stack.start("s3")
        stack.start("buckets", wait=False)
        assert stack.processes["buckets"].wait() == 0
        with environment(keys):
            plan = check(POLE | {"name": "pole", "storage": "s3://runs/team"})
            plan.create()
            replace(plan, folder=plan.folder.parent / "pole2").create()
            assert in_process("delete", "s3://runs/team/pole", "--yes").returncode == 0
            assert [each.name for each in fs.children(plan.folder.parent)] == ["pole2"]
            assert check(POLE | {"name": "pole", "storage": "s3://runs/team"}).create().trials
