import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from rayirl.service.embedded_ray import embedded_ray
from rayirl.service.privacy import MLFLOW_PRIVATE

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
