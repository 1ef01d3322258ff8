import json
import os
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings

from rayirl.cli.main import main
from rayirl.service.embedded_ray import embedded_ray
from rayirl.service.privacy import MLFLOW_PRIVATE, environment
from rayirl.service.running.agenda import Agenda

TESTS = Path(__file__).parent
ROOT = TESTS.parent

os.environ.update(MLFLOW_PRIVATE)
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["PYTHONPATH"] = str(TESTS)  # Ray's workers import the tests' envs.
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYIRL_HOME", str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture(scope="module")
def local_ray():
    with embedded_ray():
        yield


def in_this_process():
    """Trials run in this process, which saves each sweep the start of its workers."""
    from rayirl.service.running.attempt import Attempt, Job, Report

    def run_trials(record, trials, lease, on_report):
        agenda = Agenda(record, trials, lambda id: on_report(id, Report(ended=True, pruned=True)))
        while turn := agenda.next():
            trial, until = turn
            attempt, report = Attempt(Job.of(record, trial, lease, until)), Report()
            with closing(attempt):
                while not (report.ended or report.paused):
                    on_report(trial.id, report := attempt.step())
            agenda.stopped(trial, report.paused)

    return patch("rayirl.service.running.scheduling.run_trials", run_trials)


@pytest.fixture(scope="module")
def without_tune(local_ray):
    with in_this_process():
        yield


def assert_mirrored(run, metrics):
    """A trial's metrics are its exported model's, which MLflow holds apart from the curves."""
    logged = run.data.metrics
    assert {name: logged.get(f"model/{name}", logged.get(name)) for name in metrics} == (
        pytest.approx(metrics)
    )


def command(*arguments):
    return [sys.executable, "-m", "rayirl", *map(str, arguments)]


def rayirl_cli(*arguments, home, cwd=None, **variables):
    """Run the real command in a process of its own."""
    env = os.environ | {"RAYIRL_HOME": str(home)} | variables
    done = subprocess.run(
        command(*arguments), env=env, cwd=cwd, capture_output=True, text=True, timeout=240
    )
    assert "Traceback" not in done.stderr, done.stderr
    done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done


def in_process(*arguments, home=None):
    """As `rayirl_cli`, less the seconds that a new process takes to import."""
    variables = {"RAYIRL_HOME": str(home)} if home else {}
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err, environment(variables):
        with (
            redirect_stdout(out),
            redirect_stderr(err),
            patch("signal.signal"),
            pytest.raises(SystemExit) as ended,
        ):
            main(list(map(str, arguments)))
        out.seek(0), err.seek(0)
        done = SimpleNamespace(returncode=ended.value.code, stdout=out.read(), stderr=err.read())
    done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done
