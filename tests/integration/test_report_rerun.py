from commands import in_process, rayirl_cli
from paths import ROOT, STORED
from simulated_sweeps import planned, played

from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord
from rayirl.service.sweep import check


def test_the_rerun_finds_the_users_module_and_demonstrations(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("own_env", "irl_compare"):
        plan = check(ROOT / f"tune_configs/{name}.yaml", ["stop.env_steps=1000", "tune={}"])
        played(
            SweepRecord.create(plan.folder, plan.experiment, plan.trials, plan.inputs), lambda *_: 1
        )
        report = in_process("report", name, "--json")
        assert report.returncode == 0, report.stderr
        found = report.json
        done = rayirl_cli("check", found["files"]["best"], "--json", home="elsewhere")
        assert done.json["trials"][0]["config_id"] == found["leader"]


def test_the_rerun_keeps_the_mask_the_warm_start_and_the_users_metric(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    masked = {"env": "Taxi-v3", "action_mask": True}
    warm = {"env": "FrozenLake-v1", "init_from": str(STORED / "model-2")}
    tune = {"metric": "eval/info/prob", "mode": "min"}
    for name, keys in {"masked": masked, "warm": warm}.items():
        record = played(planned(name, tune=tune, **keys), lambda *_: 1)
        (trial,) = record.trials.values()
        row = trial.latest_metrics() | {"eval/info/prob": 0.5}
        Journal(trial, lease=trial.description).add_row(row)
        again = check(in_process("report", name, "--json").json["files"]["best"])
        assert again.trials[0].config_id == trial.stored.config_id
        assert again.experiment.tune.model_dump(include=set(tune)) == tune
