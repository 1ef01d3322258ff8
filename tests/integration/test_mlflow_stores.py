"""The mirror in stores as they really are: damaged, half usable, old, or tidied by their users."""

import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
from commands import command, in_process, rayirl_cli
from packaging.requirements import Requirement
from paths import ROOT, STORED

from rayirl.service.mirroring import embedded_store, packaging, tracking
from rayirl.service.records.record import SweepRecord
from rayirl.service.sweep import check

POLE = {"env": "CartPole-v1", "algorithm": "dqn", "stop": {"iterations": 1}}


@pytest.fixture
def stored(home):
    return SweepRecord(shutil.copytree(STORED / "sweep-1", home / "sweep-1"))


def runs_of(record):
    client = tracking.connect()
    return client.search_runs([client.get_experiment_by_name(record.name).experiment_id])


def test_an_artifact_store_that_refuses_files_costs_no_metric(stored, tmp_path):
    (blocked := tmp_path / "blocked").touch()
    tracking.connect().create_experiment(stored.name, str(blocked))
    done = in_process("sync", "sweep-1")
    assert (done.returncode, f"its artifact store {blocked}" in done.stderr) == (2, True)
    runs = runs_of(stored)
    assert [run.info.status for run in runs] == ["FINISHED"] * (len(stored.trials) + 1)
    assert sum("env_steps" in run.data.metrics for run in runs) == len(stored.trials)
    blocked.unlink()
    assert in_process("sync", "sweep-1").returncode == 0
    assert len(list(blocked.glob("*/artifacts/model/MLmodel"))) == len(stored.trials)
    assert len(list(blocked.glob("*/artifacts/report/report.html"))) == 1


def test_a_database_keeps_its_files_with_the_sweeps(stored, home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    monkeypatch.chdir(tmp_path)
    assert in_process("sync", "sweep-1").returncode == 0
    assert len(list(home.glob("mlflow.artifacts/*/artifacts/model"))) == len(stored.trials)


def test_deleted_runs_stay_deleted(stored):
    in_process("sync", "sweep-1")
    client = tracking.connect()
    client.delete_experiment(id := client.get_experiment_by_name(stored.name).experiment_id)
    assert f"restore --experiment-id {id}" in in_process("sync", "sweep-1").stderr
    new = check(POLE | {"name": stored.name, "storage": stored.folder.parent / "other"}).create()
    assert in_process("sync", new.folder).returncode == 0
    assert {run.data.tags["rayirl.sweep"] for run in runs_of(new)} == {new.uid}


def test_two_first_syncs_at_once(stored):
    syncs = [subprocess.Popen(command("sync", "sweep-1")) for _ in range(2)]
    assert [each.wait(200) for each in syncs] == [0, 0]
    assert len(runs_of(stored)) == len(stored.trials) + 1


def test_a_cut_store_is_rebuilt_on_request(stored, home):
    rayirl_cli("sync", "sweep-1", home=home)
    embedded_store.path().write_bytes(embedded_store.path().read_bytes()[:100_000])
    for words in (["sync", "sweep-1"], ["ui", "--port=0"]):
        refused = rayirl_cli(*words, home=home)
        assert (refused.returncode, "sync SWEEP --rebuild" in refused.stderr) == (2, True)
    assert rayirl_cli("sync", "sweep-1", "--rebuild", home=home).returncode == 0
    assert len(runs_of(stored)) == len(stored.trials) + 1
    assert len(list(home.glob("mlflow.db.2*"))) == 1


def test_a_store_of_an_older_mlflow_names_the_upgrade(stored, home):
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    embedded_store.prepare()
    scripts = ScriptDirectory.from_config(_get_alembic_config(""))
    with closing(sqlite3.connect(embedded_store.path())) as database, database:
        older = scripts.get_revision("head").down_revision
        database.execute("UPDATE alembic_version SET version_num = ?", [older])
    said = rayirl_cli("sync", "sweep-1", home=home).stderr
    assert f"mlflow db upgrade {embedded_store.uri()}" in said


@pytest.mark.parametrize("name", ["why?", "a%20b #c"])
def test_the_store_is_in_its_home_whatever_that_is_called(tmp_path, monkeypatch, name):
    monkeypatch.setenv("RAYIRL_HOME", str(tmp_path / name))
    record = check(POLE).create()
    assert in_process("sync", record.name).returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert list((tmp_path / name).glob("mlflow.artifacts/*/artifacts/sweep.json"))


def test_a_job_takes_the_workspace_and_no_certificate_that_it_lacks(monkeypatch):
    mine = {"MLFLOW_TRACKING_URI": "https://a", "MLFLOW_WORKSPACE": "team"}
    monkeypatch.setattr("os.environ", mine | {"MLFLOW_TRACKING_SERVER_CERT_PATH": "/laptop/ca"})
    sent = tracking.for_another_machine()
    monkeypatch.setattr("os.environ", on_the_cluster := {})
    tracking.adopt(sent)
    assert on_the_cluster == mine


def test_a_model_lists_what_serving_it_takes(stored, tmp_path):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {Requirement(each).name for each in needs} - {"ray"} == set(packaging.SERVING)
    model = shutil.copytree(STORED / "model-2", tmp_path / "model")
    packaging.add_mlflow_files(model, "0")
    listed = Path(mlflow.pyfunc.get_model_dependencies(str(model)))
    (model / "own.txt").write_text("\n".join(listed.read_text().splitlines()[:2]))
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--target", tmp_path / "site"]
    subprocess.run([*pip, "--no-compile", "-r", model / "own.txt"], check=True)
    script = "import sys; sys.modules['ray'] = None; import mlflow, rayirl\n"
    script += f"print(mlflow.pyfunc.load_model('{model}').predict([14]), rayirl.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "site")
    assert printed.decode().split()[-2:] == ["[3]", str(tmp_path / "site/rayirl/__init__.py")]
