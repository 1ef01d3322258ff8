"""The real command, under real Ray, read back from real MLflow."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas
import pytest
import requests
from browser import new_page, serving
from commands import assert_mirrored, command, in_process, rayirl_cli
from mlflow import MlflowClient
from paths import SUPPORT

import rayirl
from rayirl.io import storage
from rayirl.service import sweep
from rayirl.service.privacy import environment
from rayirl.service.records.record import SweepRecord

EXPERIMENT = """
env: beside:Faulty
env_config: {fault: {grid: [null, raise, exit, nan_reward, nan_obs]}}
algorithm: flow_dqn
params: {gamma: 0.5, hidden: [16], lr: 1e-2, warmup_steps: 500}
seeds: [0, 1]
stop: {env_steps: 2500}
evaluation: {episodes: 3, every: 1000}
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my project")
    shutil.copy(SUPPORT / "sample_envs.py", folder / "beside.py")
    (folder / "walk.yaml").write_text(EXPERIMENT)
    done = rayirl_cli("run", folder / "walk.yaml", "--json", home=folder / "runs")
    done.file, done.home = folder / "walk.yaml", folder / "runs"
    done.good = [trial for trial in done.json["trials"] if trial["status"] == "finished"]
    return done


@pytest.fixture
def at_home(ran, monkeypatch):
    monkeypatch.setenv("RAYIRL_HOME", str(ran.home))


def runs_in(home, name="walk"):
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    return client, client.search_runs([client.get_experiment_by_name(name).experiment_id])


def test_a_bad_env_fails_its_own_trials_with_the_cause(ran):
    assert ran.returncode == 1
    errors = {trial["env_config"]["fault"]: trial["error"] for trial in ran.json["trials"]}
    assert errors.pop("exit").startswith("the env's step raised SystemExit: no licence (beside.py")
    assert errors == {
        None: None,
        "raise": "RuntimeError: the valve is stuck",
        "nan_reward": "the env gave a reward of NaN.",
        "nan_obs": "the env's observation holds NaN or infinity.",
    }
    assert "rayirl evaluate walk" in ran.stderr
    assert "cut episodes at 1,000 steps" in ran.stderr


def test_the_json_document(ran):
    assert ran.json["name"] == "walk"
    assert [trial["seed"] for trial in ran.good] == [0, 1]
    for trial in ran.good:
        assert (trial["env"], trial["algorithm"]) == ("beside:Faulty", "flow_dqn")
        assert trial["params"]["lr"] == 0.01
        assert (trial["metrics"]["env_steps"], trial["metrics"]["updates"]) == (2500, 500)
        assert trial["metrics"]["eval/return_mean"] == 1000
        assert trial["metrics"]["eval/calibration_error"] < 0.1


def test_mlflow_mirrors_the_record(ran):
    client, runs = runs_in(ran.home)
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert len(runs) == 11
    assert parent.data.tags["version.rayirl"] == rayirl.__version__
    assert "experiment.yaml" in [file.path for file in client.list_artifacts(parent.info.run_id)]
    for trial in ran.json["trials"]:
        run = client.get_run(trial["mlflow_run_id"])
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.info.status == trial["status"].upper()
        assert_mirrored(run, trial["metrics"])
        assert (run.data.params["gamma"], run.data.params["seed"]) == ("0.5", str(trial["seed"]))
    run_id = ran.good[0]["mlflow_run_id"]
    history = client.get_metric_history(run_id, "eval/return_mean")
    assert [point.step for point in history] == [1000, 2000, 2500]
    assert sorted(file.path for file in client.list_artifacts(run_id, "figures")) == [
        "figures/calibration.png",
        "figures/quantiles.png",
    ]


def test_sync_rebuilds_a_store_and_adds_nothing_twice(ran, tmp_path, home):
    shutil.copytree(ran.home / "walk", tmp_path / "moved")
    record = SweepRecord(tmp_path / "moved")
    sweep.sync(record)
    client, runs = runs_in(home)
    run_id = record.run_ids()[ran.good[0]["id"]]
    for tag in ("rayirl.ended", "rayirl.status"):  # As if the answers to our calls had been lost.
        client.delete_tag(run_id, tag)
    sweep.sync(record)
    assert {run.info.run_id for run in runs_in(home)[1]} == {run.info.run_id for run in runs}
    assert len(runs) == 11
    assert len(client.get_metric_history(run_id, "env_steps")) == 3


def test_every_way_to_name_a_model(ran, at_home):
    trial = ran.good[0]
    names = [
        trial["model"],
        "walk",
        ran.home / "walk",
        f"walk/{trial['id']}",
        f"runs:/{trial['mlflow_run_id']}",
    ]
    for name in names:
        assert rayirl.load(name).returns([0.0], 1).mean.item() == pytest.approx(2, abs=0.1)
    for name, message in {
        "wakl": "Did you mean 'walk'",
        "walk/x": "no trial 'x'",
        "runs:/0": "no model",
        "models:/none/1": "no model",
    }.items():
        with pytest.raises(rayirl.InputError, match=message):
            rayirl.load(name)


def test_a_registered_model_loads_and_answers_requests(ran, at_home):
    store, uri = f"sqlite:///{ran.home}/mlflow.db", f"runs:/{ran.good[0]['mlflow_run_id']}/model"
    with environment({"MLFLOW_TRACKING_URI": store}):
        assert mlflow.pyfunc.load_model(uri).predict(pandas.DataFrame({"x": [0]})).tolist() == [1]
        mlflow.register_model(uri, "walker")
    assert rayirl.load("models:/walker/1").act([0]) == 1
    serve = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/walker/1"]
    serve += ["--env-manager", "local"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with serving(serve, MLFLOW_TRACKING_URI=store, PATH=path) as address:
        answer = requests.post(f"{address}/invocations", json={"inputs": [[0], [0]]}, timeout=60)
    assert answer.json() == {"predictions": [1, 1]}


def test_the_ui_and_the_report_in_a_browser(ran):
    with new_page() as page, serving(command("ui"), RAYIRL_HOME=ran.home) as address:
        page.goto(f"{address}/sweeps")
        page.get_by_role("link", name="walk").click()
        for seed in (0, 1):
            row = page.get_by_role("row").filter(has_text=f"seed={seed} fault=null")
            row.get_by_role("checkbox", name="toggle row selection").click()
        page.get_by_role("button", name="Compare", exact=True).click()
        page.get_by_text("Comparing 2 Runs").wait_for()
        experiment = runs_in(ran.home)[1][0].info.experiment_id
        run = f"{address}/#/experiments/{experiment}/runs/{ran.good[0]['mlflow_run_id']}"
        page.goto(f"{run}/model-metrics")
        page.locator(".scatterlayer .js-line").first.wait_for(state="attached")
        page.goto(f"{run}/artifacts/figures/calibration.png")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth > 400)")
        assert all(url.startswith((address, "blob:", "data:")) for url in page.asked)

        (report,) = ran.home.glob("mlflow.artifacts/*/artifacts/report/report.html")
        page.goto("about:blank")
        page.asked.clear()
        page.errors.clear()
        page.goto(report.as_uri())
        assert "the valve is stuck" in page.inner_text("body")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 6
        assert all(widths)
        assert (page.errors, page.asked) == ([], [report.as_uri()])


def test_loading_imports_neither_ray_nor_the_env(ran):
    script = (
        "import sys, rayirl; assert 'torch' not in sys.modules; "
        "print(rayirl.load(sys.argv[1]).act([0]), {'ray', 'mlflow', 'beside'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, ran.home / "walk"], text=True)
    assert printed == "1 set()\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model.update(version=99), "Upgrade rayirl"),
        (lambda model: model.pop("actions"), "damaged"),
        (lambda model: model["params"].update(hidden=[8192] * 16), "do not fit"),
    ],
)
def test_a_damaged_model_is_refused(ran, tmp_path, damage, message):
    folder = shutil.copytree(ran.good[0]["model"], tmp_path / "model")
    description = storage.read_json(folder / "model.json")
    damage(description)
    storage.write_json(folder / "model.json", description)
    with pytest.raises(rayirl.InputError, match=message):
        rayirl.load(folder)
    (folder / "model.json").write_text(json.dumps(description)[:40])
    with pytest.raises(rayirl.InputError, match="damaged"):
        rayirl.load(folder)


def test_list_evaluate_and_check(ran):
    (listed,) = in_process("list", "--json", home=ran.home).json["sweeps"]
    assert (listed["name"], listed["finished"], listed["best"]) == ("walk", 2, 1000)
    assert "the valve is stuck" in in_process("list", "walk", home=ran.home).stdout
    played = in_process(
        "evaluate", "walk", "--episodes=2", "--max-steps=7", "--json", home=ran.home
    )
    assert played.json["return_mean"] == 7
    checked = in_process("check", ran.file, "--json", home=ran.home).json
    assert [t["id"] for t in checked["trials"]] == [t["id"] for t in ran.json["trials"]]


def test_a_used_name_is_refused(ran):
    done = rayirl_cli("run", ran.file, home=ran.home)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--overwrite" in done.stderr


def test_overwrite_spares_a_folder_that_is_no_sweep(ran, home):
    (home / "walk/notes").mkdir(parents=True)
    with pytest.raises(rayirl.InputError, match="is not a sweep"):
        rayirl.run(ran.file, overwrite=True)
