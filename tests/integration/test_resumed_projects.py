"""What `resume` and `evaluate` make of a project that has changed, and of its secrets."""

import json
import os
import shutil
import sys
from unittest.mock import patch

import pytest
from commands import in_process
from hypothesis import given
from hypothesis import strategies as st
from paths import STORED

import rayirl
from rayirl.errors import Halted, ResultWarning, StorageError
from rayirl.service.clusters import shipping
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.experiments.secrets import is_harmless
from rayirl.service.privacy import environment
from rayirl.service.records.record import SweepRecord
from rayirl.service.running.resumption import plan_resumption
from rayirl.service.sweep import check

ENV = """
import os
from gymnasium.spaces import Discrete
from sample_envs import Unsound

class Mine(Unsound):
    observation_space = Discrete({states})

    def __init__(self):
        super().__init__({fault!r}, after=60)
        print("connecting to", os.environ.get("PLANT_DSN"))

    def step(self, action):
        return super().step(action)[0], {reward}, True, False, dict()
"""
MINE = {"env": "mine:Mine", "algorithm": "dqn", "stop": {"env_steps": 1200}}
MINE |= {"params": {"hidden": [4], "steps_per_update": 50}, "evaluation": {"episodes": 2}}
RAISE = ["stop.env_steps=2000"]
SECRETS = {"DB_PWD": "sEcReT2", "GITHUB_PAT": "sEcReT7", "PLANT_DSN": "host=a password=sEcReT8"}


def write_env(folder, states=1, fault=None, reward=1):
    (folder / "mine.py").write_text(ENV.format(states=states, fault=fault, reward=reward))
    forget_env()


def forget_env():
    """As a new process would."""
    sys.modules.pop("mine", None)
    sys.path[:] = [each for each in sys.path if not os.path.exists(f"{each}/mine.py")]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(without_tune, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("RAYIRL_HOME", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_env(folder)
    (folder / "a.yaml").write_text(json.dumps(MINE))
    yield folder
    forget_env()


def test_a_model_outlasts_a_failure_after_the_stop_was_raised(project):
    (before,) = rayirl.run("a.yaml", quiet=True).trials
    answer = rayirl.load("a").returns(0).mean.tolist()
    write_env(project, fault="error")
    (failed,) = rayirl.resume("a", RAISE, quiet=True).trials
    assert (failed.status, failed.model) == ("failed", before.model)
    for reference in ("a", f"a/{before.id}"):
        with pytest.warns(ResultWarning, match="raised stop"):
            assert rayirl.load(reference).returns(0).mean.tolist() == answer
    write_env(project)
    (done,) = rayirl.resume("a", quiet=True).trials
    assert (done.status, done.metrics["env_steps"]) == ("finished", 2000)
    assert rayirl.load("a").returns(0).mean.tolist() != answer


@pytest.mark.parametrize("has_spaces_on_record", [True, False])
def test_changed_spaces_are_refused_before_anything_is_written(project, has_spaces_on_record):
    rayirl.run("a.yaml", quiet=True)
    if not has_spaces_on_record:  # As in a sweep of format 1.
        next(project.glob("rayirl-runs/a/trials/*/spaces.json")).unlink()
    before = files_in(project / "rayirl-runs")
    write_env(project, states=2)
    for overrides in (RAISE, ["seeds=[0, 1]"]):
        with pytest.raises(rayirl.InputError, match=r"spaces have changed.*now Discrete\(2\)"):
            rayirl.resume("a", overrides)
    assert files_in(project / "rayirl-runs") == before
    write_env(project)
    assert rayirl.resume("a", RAISE, quiet=True).status == "finished"


def test_a_copied_project_uses_its_own_env_or_says_so(project, monkeypatch):
    (trial,) = rayirl.run("a.yaml", quiet=True).trials
    assert not [n for n in in_process("evaluate", "a", "--json").json["notes"] if "env is" in n]
    monkeypatch.chdir(copy := shutil.copytree(project, project.with_name("copy")))
    write_env(copy, reward=7)
    assert in_process("evaluate", "a", "--json").json["return_mean"] == 7
    assert in_process("report", "a", "--out", "report").returncode == 0
    assert f"{copy}/mine.py" in (copy / "report/best.yaml").read_text()
    forget_env()
    assert rayirl.resume("a", RAISE, quiet=True).best.metrics["eval/return_mean"] == 7
    forget_env()
    played = in_process("evaluate", shutil.copytree(trial.model, "alone"), "--json").json
    assert (played["return_mean"], f"the one in {project}" in played["notes"][0]) == (1, True)


@given(st.from_regex(r"[A-Z]{1,3}_[A-Z]{3,6}", fullmatch=True), st.text(min_size=1))
def test_text_is_secret_whatever_its_name(name, text):
    assert not is_harmless(f"MY_{name}", f"x{text}")


def test_numbers_flags_and_well_known_settings_are_recorded(home):
    harmless = {"OMP_NUM_THREADS": 2, "RATE": "0.5", "FAST": "true", "MUJOCO_GL": "egl"}
    secret = SECRETS | {"DOOR_PIN": 1234, "CARD": "4111111111111111", "PATH": "a://me:pw@b"}
    keys = MINE | {"env": "CartPole-v1", "runtime": {"env_vars": harmless | secret}}
    assert check(keys).create().experiment.runtime.env_vars == harmless | dict.fromkeys(secret)


def test_no_secret_is_stored_though_the_env_prints_and_raises_it(project):
    write_env(project, fault="error")
    with environment(SECRETS):  # These trials run in this process.
        (trial,) = rayirl.run(MINE | {"runtime": {"env_vars": SECRETS}}, quiet=True).trials
    assert trial.error.startswith("ConnectionError: no answer from ***")
    stored = files_in(project / "rayirl-runs")
    assert [path for path, content in stored.items() if b"connecting to ***" in content]
    assert [path for path, content in stored.items() if b"sEcReT" in content] == []


def test_an_interrupted_sweep_stores_no_secret(project):
    full = StorageError("the disk is full.")
    interrupting = patch("rayirl.service.running.attempt.Attempt._save", side_effect=full)
    with environment(SECRETS), interrupting, pytest.raises(Halted):
        rayirl.run(MINE | {"runtime": {"env_vars": SECRETS}}, quiet=True)
    stored = files_in(project / "rayirl-runs")
    assert [path for path, content in stored.items() if b"connecting to ***" in content]
    assert [path for path, content in stored.items() if b"sEcReT" in content] == []


def test_resume_finds_secrets_in_the_file_or_the_environment_or_names_them(project, monkeypatch):
    variables = SECRETS | {"TAKEN": None, "NEVER_SET": None}
    (project / "a.yaml").write_text(json.dumps(MINE | {"runtime": {"env_vars": variables}}))
    with environment({"TAKEN": "from here"}):
        record = check("a.yaml", ["runtime.env_vars.DB_PWD=by flag"]).create()

    def restored():
        return plan_resumption(record, [], here=True).runtime.variables()

    with pytest.raises(rayirl.InputError, match="ran with DB_PWD, TAKEN, and"):
        restored()
    given = {"DB_PWD": "by flag", "TAKEN": "from here"}
    with environment(given | {"GITHUB_PAT": "another"}):
        assert restored() == SECRETS | given
    (project / "a.yaml").unlink()
    with environment(given), pytest.raises(rayirl.InputError, match=r"GITHUB_PAT.*a\.yaml"):
        restored()
    with environment(SECRETS | given):
        assert restored() == SECRETS | given


def test_an_older_sweep_keeps_the_values_that_it_recorded(without_tune, home):
    manifest = shutil.copytree(STORED / "sweep-1", home / "old") / "sweep.json"
    old = json.loads(manifest.read_text())
    old["experiment"]["runtime"] = {"env_vars": {"SITE": "north"}}
    manifest.write_text(json.dumps(old))
    with patch("rayirl.service.running.tune_executor.run_trials"):
        rayirl.resume("old", RAISE, quiet=True)
    assert SweepRecord.find("old").experiment.runtime.variables() == {"SITE": "north"}


def test_ray_leaves_a_dollar_in_a_value_from_the_environment(monkeypatch):
    from ray._private.runtime_env.context import RuntimeEnvContext
    from ray._private.utils import update_envs
    from ray.runtime_env import RuntimeEnv

    said, runtime = [], Runtime(env_vars={"DB_PWD": None, "WRITTEN": "a$HOME"})
    monkeypatch.setenv("DB_PWD", "a$HOME$$b")
    with shipping.shipment(runtime, [], said.append) as shipped, patch.dict(os.environ):
        sent = RuntimeEnv.deserialize(RuntimeEnv(env_vars=shipped["env_vars"]).serialize())
        context = RuntimeEnvContext(env_vars=sent.env_vars()).serialize()
        update_envs(RuntimeEnvContext.deserialize(context).env_vars)
        assert os.environ["DB_PWD"] == "a$HOME$$b"
    assert ["WRITTEN" in each for each in said] == [True]
