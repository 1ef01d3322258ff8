"""Workers that die, stores that are down, and users who press Ctrl-C."""

import os
import signal
import socket
import urllib.request

import pytest
import ray
from commands import alive, assert_mirrored, rayirl_cli, started
from mlflow import MlflowClient
from stack import wait_for

import rayirl
from rayirl.service.embedded_ray import embedded_ray
from rayirl.service.mirroring import tracking
from rayirl.service.privacy import MLFLOW_PRIVATE, RAY_PRIVATE
from rayirl.service.records.record import SweepRecord
from rayirl.service.sweep import check

SMALL = {"algorithm": "flow_dqn", "params": {"hidden": [8], "steps_per_update": 20}}
WALK = SMALL | {
    "name": "walk",
    "env": "sample_envs:Faulty",
    "stop": {"env_steps": 4000},
    "evaluation": {"episodes": 2, "max_steps": 3},
}


def listening(processes):
    found = [c for process in processes for c in process.net_connections() if c.status == "LISTEN"]
    return {connection.laddr.ip.removeprefix("::ffff:") for connection in found}


def test_the_privacy_switches_are_set_for_ray_and_mlflow_and_put_back(monkeypatch):
    switches, seen = RAY_PRIVATE | MLFLOW_PRIVATE, {}
    for name in switches:
        monkeypatch.setenv(name, "the user's")
    monkeypatch.setattr(ray, "init", lambda **options: seen.update(os.environ, **options))
    with tracking.mlflow_settings(), embedded_ray():
        assert {name: seen[name] for name in switches} == switches
        assert (seen["address"], seen["include_dashboard"]) == ("local", False)
    assert {os.environ[name] for name in switches} == {"the user's"}


def test_ctrl_c_leaves_nothing_running_and_nothing_listened_outside(tmp_path, home):
    file = tmp_path / "long.yaml"
    file.write_text(
        "env: CartPole-v1\nalgorithm: flow_dqn\nstop: {seconds: 600}\n"
        "seeds: [0, 1, 2]\ntune: {max_concurrent: 1}"
    )
    with started("run", file, home=home) as process:
        wait_for(lambda: (home / "long/mlflow.json").exists())
        record = SweepRecord(home / "long")
        client = MlflowClient(f"sqlite:///{home}/mlflow.db")
        (run_id,) = record.run_ids().values()
        wait_for(lambda: client.get_metric_history(run_id, "env_steps"))
        assert client.get_run(run_id).info.status == "RUNNING"
        with pytest.raises(rayirl.InputError, match="is running"):
            check(file, overwrite=True)

        children = process.children(recursive=True)
        assert listening([process, *children]) <= {"127.0.0.1", "::1"}
        # The one Ray process that asks cloud metadata servers, whatever its settings.
        assert not [child for child in children if "dashboard.py" in " ".join(child.cmdline())]
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=60)
        assert not [child.cmdline() for child in children if alive(child)]
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert {
        t["status"] for t in rayirl_cli("list", "long", "--json", home=home).json["trials"]
    } == {"interrupted"}
    assert {client.get_run(run).info.status for run in record.run_ids().values()} == {"KILLED"}


def test_an_outage_stops_nothing_and_sync_catches_up(tmp_path, home, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")
    result = rayirl.run(
        SMALL | {"name": "toy", "env": "rayirl/Modes-v0", "stop": {"iterations": 2}}
    )
    (trial,) = result.trials
    assert (trial.status, trial.mlflow_run_id, trial.metrics["truth/optimal_value"]) == (
        "finished",
        None,
        5,
    )
    said = capsys.readouterr().err
    assert "rayirl sync toy" in said
    assert "hunter2" not in said
    assert rayirl_cli("sync", "toy", home=home).returncode == 2

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    (tmp_path / "server").mkdir()
    (tmp_path / "server/mlflow.db").touch()
    with started("ui", "--port", port, home=tmp_path / "server") as ui:
        assert f"127.0.0.1:{port}" in ui.stderr.readline()
        with urllib.request.urlopen(f"http://127.0.0.1:{port}") as page:
            assert b"MLflow" in page.read()
        assert (listening([ui]), ui.children()) == ({"127.0.0.1"}, [])
        uri = f"http://127.0.0.1:{port}"
        (synced,) = rayirl_cli("sync", "toy", "--json", home=home, MLFLOW_TRACKING_URI=uri).json[
            "trials"
        ]
        assert_mirrored(MlflowClient(uri).get_run(synced["mlflow_run_id"]), trial.metrics)
        ui.send_signal(signal.SIGINT)
        assert ui.wait(20) == 0


@pytest.mark.usefixtures("local_ray", "home")
class TestOnOneRay:
    def test_a_killed_worker_is_retried_and_overwriting_retires_old_runs(self, tmp_path, home):
        config = {"fault": "SIGTERM", "once": str(tmp_path / "died")}
        for _ in range(2):
            (trial,) = rayirl.run(WALK | {"env_config": config}, overwrite=True).trials
            assert (trial.status, trial.metrics["iterations"]) == ("finished", 4)
        assert (tmp_path / "died").exists()
        client = MlflowClient(f"sqlite:///{home}/mlflow.db")
        assert len(client.search_runs([client.get_experiment_by_name("walk").experiment_id])) == 2

    def test_a_worker_that_dies_with_no_retries_left(self):
        (trial,) = rayirl.run(
            WALK | {"env_config": {"fault": "SIGKILL"}, "tune": {"max_failures": 0}}
        ).trials
        assert trial.status == "failed"
        assert "process died" in trial.error

    def test_remote_actors_are_reserved_and_their_errors_surface(self):
        resources = {"cpus": 0.5, "env_runners": 1, "learners": 1, "cpus_per_actor": 0.5}
        faults = {"fault": {"grid": ["raise", None]}}
        failed, finished = rayirl.run(WALK | {"env_config": faults, "resources": resources}).trials
        assert failed.error == "RuntimeError: the valve is stuck"
        assert finished.metrics["updates"] == 150
