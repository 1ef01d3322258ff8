"""A sweep that is broken off and resumed comes to what an unbroken one does."""

import json
import os
import shutil
import signal
import time
from contextlib import contextmanager

import numpy as np
import pytest
from commands import assert_mirrored, rayirl_cli, started
from loops import LAKE, demonstrate
from mlflow import MlflowClient
from stack import wait_for

import rayirl
from rayirl.c2m.generators import blobs
from rayirl.core.catalogue import find_algorithm
from rayirl.core.inputs import DEMOS
from rayirl.data.demos.table_files import write_table
from rayirl.io import fs, storage
from rayirl.service import sweep
from rayirl.service.mirroring import tracking
from rayirl.service.records import lease
from rayirl.service.records.record import SweepRecord
from rayirl.service.running import attempt, executors, extension, worker

QUICK = {"hidden": [8], "steps_per_update": 40}
ON_THE_LAKE = {"env": LAKE.id, "env_config": LAKE.config, "evaluation": {"episodes": 2}}
TOY = {"name": "toy", "env": "rayirl/Modes-v0", "algorithm": "flow_dqn", "params": QUICK}
TOY |= {"stop": {"env_steps": 3000}, "evaluation": {"episodes": 2}}


def created(experiment):
    return sweep.check(experiment).create()


@contextmanager
def job_of(record):
    """What Tune would give the worker of the sweep's one trial."""
    (trial,) = record.trials.values()
    with lease.holding(record.folder) as held:
        yield attempt.Job.of(record, trial, held), trial


def steps(job, count=1000):
    """The reports of a new attempt, which is then dropped as if its process had died."""
    trainable, reports = worker.TrialWorker({"job": job}), []
    while len(reports) < count and not (reports and (reports[-1].ended or reports[-1].halt)):
        reports.append(trainable.step()["report"])
    trainable.cleanup()
    return reports


def weights(trial):
    return (trial.model / "weights.safetensors").read_bytes()


@pytest.mark.usefixtures("local_ray", "home")
class TestOnOneRay:
    @pytest.fixture(autouse=True)
    def always_checkpoint(self, monkeypatch):
        monkeypatch.setattr(attempt.Attempt, "_checkpoint_is_due", lambda self: True)
        monkeypatch.setattr(attempt, "REPORT_SECONDS", 0)

    def test_quick_iterations_share_a_report_and_keep_their_own_rows(self, monkeypatch):
        monkeypatch.setattr(attempt, "REPORT_SECONDS", 1000)
        with job_of(created(TOY)) as (job, trial):
            trained, last = steps(job)
        assert (trained.began_at, trained.metrics["env_steps"], trained.finishing) == (
            0,
            3000,
            True,
        )
        assert last.ended and last.metrics["model/env_steps"]
        assert [row["step"] for row in trial.rows()] == [1000, 2000, 3000]

    @pytest.mark.parametrize(
        "name", ["flow_dqn", "dist_irl", "meta_irl", "bc", "maxent_irl", "cameo", "c2m"]
    )
    def test_every_kind_of_algorithm_goes_on_to_the_same_model(self, name, tmp_path):
        keys = ON_THE_LAKE | {"algorithm": name, "stop": {"iterations": 3}}
        keys["params"] = {"success_return": 1} if name == "cameo" else QUICK
        if name == "c2m":
            table, labels = blobs(np.random.default_rng(0), 40)
            np.savez(tmp_path / "set.npz", X=table, y=labels)
            params = {"train_data": str(tmp_path / "set.npz"), "sets": 3}
            keys |= {"env": None, "env_config": {}, "params": params}
        if find_algorithm(name).data == DEMOS:
            write_table(demonstrate(LAKE), keys.setdefault("demos", tmp_path / "demos.csv"))
        with job_of(created(keys | {"name": "whole"})) as (job, whole):
            steps(job)
        with job_of(created(keys | {"name": "broken"})) as (job, broken):
            steps(job, 2)
            with broken.metrics.open("a") as file:
                file.write('{"step": 1000000, "metrics": {}}\n{"step"')
            assert steps(job)[0].began_at == whole.rows()[1]["step"]
        assert [row["step"] for row in broken.rows()] == [row["step"] for row in whole.rows()]
        assert weights(broken) == weights(whole)

    def test_halving_pauses_prunes_and_trains_on_to_the_same_model(self):
        grid = TOY | {"params": QUICK | {"lr": {"grid": [1e-7, 1e-2, 2e-2]}, "warmup_steps": 0}}
        tune = {"scheduler": "asha", "metric": "truth/w1", "max_concurrent": 1}
        result = rayirl.run(grid | {"tune": tune}, quiet=True)
        ends = [(trial.status, trial.metrics["env_steps"]) for trial in result.trials]
        assert ends == [("pruned", 1000), ("finished", 3000), ("finished", 3000)]
        run = tracking.connect().get_run(result.trials[0].mlflow_run_id)
        assert (run.info.run_name, run.info.status) == ("seed=0 lr=1e-07 (pruned)", "KILLED")
        assert run.data.metrics["swept/lr"] == 1e-7
        alone = grid | {"name": "alone", "params": grid["params"] | {"lr": 1e-2}}
        with job_of(created(alone)) as (job, whole):
            steps(job)
        assert weights(SweepRecord.find("toy").trials[whole.id]) == weights(whole)

    @pytest.mark.parametrize("damage", ["flipped", "cut", "half written"])
    def test_a_bad_checkpoint_gives_way_to_the_one_before(self, damage):
        with job_of(created(TOY)) as (job, trial):
            steps(job, 2)
            newest = max((trial.folder / "checkpoints").iterdir())
            content = bytearray(newest.read_bytes())
            content[-9] ^= 1
            newest.write_bytes(content if damage == "flipped" else content[:99])
            if damage == "half written":
                newest.rename(newest.with_name(f".{newest.name}.1.part"))
            assert steps(job)[0].began_at == 1000
        assert "the one before it was used" in trial.status()["notes"][0]
        assert len(list(newest.parent.iterdir())) == 2

    def test_a_death_at_the_very_end_trains_no_further(self):
        with job_of(created(TOY)) as (job, trial):
            steps(job)
            trial.set_status("running")
            (report,) = steps(job)
        assert (report.ended, trial.status()["status"], len(trial.rows())) == (True, "finished", 3)

    def test_deaths_end_a_trial_only_where_it_makes_no_progress(self, monkeypatch):
        with job_of(created(TOY | {"stop": {"iterations": 9}})) as (job, trial):
            assert not any(steps(job, 1)[0].ended for _ in range(4))
            monkeypatch.setattr(attempt.Attempt, "_checkpoint_is_due", lambda self: False)
            assert [steps(job, 1)[0].ended for _ in range(4)] == [False, False, False, True]
        assert "process died" in trial.status()["error"]

    def test_a_worker_stops_once_its_driver_is_replaced(self):
        with job_of(created(TOY)) as (job, trial):
            fs.remove(job.lease)
            assert "another driver" in steps(job)[0].halt
        assert trial.rows() == []

    def test_full_storage_halts_the_sweep_and_it_resumes(self, home):
        record = created(TOY)
        (trial,) = record.trials.values()
        trial.log.symlink_to("/dev/full")  # The env's talk cannot be written.
        trial.describe(trial.stored.model_copy(update={"env": talker()}))
        with pytest.raises(rayirl.Halted, match=r"No space left(.|\n)*rayirl resume toy"):
            rayirl.resume("toy")
        trial.log.unlink()
        with job_of(record) as (job, _):
            assert steps(job)[-1].ended
        assert trial.status()["status"] == "finished"

    @executors.using(executors.inline)
    def test_seeds_are_added_and_the_stop_is_raised(self, home, capsys):
        (before,) = rayirl.run(TOY).trials
        assert rayirl.resume("toy").trials == [before]
        assert "No trial is left to run" in capsys.readouterr().err
        client, short = tracking.connect(), rayirl.load(before.model).returns(0).mean.tolist()
        client.create_registered_model("toy")
        uri = client.get_run(before.mlflow_run_id).info.artifact_uri
        client.create_model_version("toy", f"{uri}/model", before.mlflow_run_id)
        raised = rayirl.resume("toy", ["seeds=[0, 1]", "stop.env_steps=4000"]).trials
        assert [(t.resumed_from, t.metrics["env_steps"]) for t in raised] == [
            (3000, 4000),
            (0, 4000),
        ]
        assert raised[1].config_id == before.config_id
        assert raised[0].params["schedule_steps"] == 4000
        run = MlflowClient(f"sqlite:///{home}/mlflow.db").get_run(before.mlflow_run_id)
        assert run.info.status == "FINISHED"
        assert_mirrored(run, raised[0].metrics)
        fetched = rayirl.load(f"runs:/{before.mlflow_run_id}").returns(0).mean
        assert fetched.tolist() == rayirl.load(before.model).returns(0).mean.tolist() != short
        assert rayirl.load("models:/toy/1").returns(0).mean.tolist() == short


def talker():
    return sweep.check(TOY | {"name": "x", "env": "sample_envs:Faulty"}).trials[0].env


def test_a_driver_killed_outright_is_taken_over_at_once(tmp_path, home):
    file = tmp_path / "walk.yaml"
    keys = {"name": "walk", "env": "sample_envs:Faulty", "env_config": {"pause": 0.001}}
    keys |= {"stop": {"env_steps": 6000}, "evaluation": {"episodes": 1, "max_steps": 2}}
    file.write_text(json.dumps(TOY | keys))
    with started("run", file, home=home) as process:
        wait_for(lambda: list(home.glob("walk/trials/*/checkpoints/0*")))
        with pytest.raises(rayirl.InputError, match=f"running, as process {process.pid}"):
            rayirl.resume("walk")
        os.kill(process.pid, signal.SIGKILL)
        (trial,) = rayirl_cli("resume", "walk", "--json", home=home).json["trials"]
    assert (trial["status"], 0 < trial["resumed_from"] < 6000) == ("finished", True)
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("walk").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    history = client.get_metric_history(trial["mlflow_run_id"], "updates")
    assert [point.step for point in history] == list(range(1000, 7000, 1000))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.lr=0.1", "params: a resumed sweep can only gain seeds or a later stop"),
        ("name=other", "name: a resumed"),
        ("seeds=[1]", r"seeds=\[0, 1\]"),
        ("stop.env_steps=10", "can only be raised, and it is 3000"),
        ("stop.seconds=10", "had no such limit"),
        ("stop.env_step=5000", "Did you mean 'env_steps'"),
    ],
)
def test_other_changes_are_refused(home, override, message):
    with pytest.raises(rayirl.InputError, match=message):
        extension.changed(created(TOY), [override])


def test_a_lease_from_another_machine_lapses(tmp_path):
    for age, held in [(5, True), (100, False)]:
        other = {"host": "far", "pid": 1, "time": time.time() - age}
        storage.write_json(tmp_path / lease.FOLDER / "other.json", other)
        assert lease.is_held(tmp_path) == held
    with lease.holding(tmp_path) as own:
        assert fs.children(own.parent) == [own]


def test_fetch_refreshes_a_copy_but_loses_no_work(home, tmp_path):
    far = created(TOY | {"storage": tmp_path / "far"})
    (there,), (here,) = far.trials.values(), sweep.fetch(far, False).trials.values()
    with lease.holding(far.folder), pytest.raises(rayirl.InputError, match="taken while it ran"):
        sweep.sync(sweep.fetch(far, False))
    there.set_status("failed", error="far")
    sweep.fetch(far, False)
    assert here.status()["error"] == "far"
    here.set_status("failed", error="near")
    with pytest.raises(rayirl.InputError, match="--overwrite"):
        sweep.fetch(far, False)
    shutil.rmtree(far.folder)
    assert here.status()["error"] == "near"
