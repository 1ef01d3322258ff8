from commands import in_process, rayirl_cli
from paths import ROOT
from simulated_sweeps import played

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
