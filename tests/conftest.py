import os

import pytest
import torch
from hypothesis import settings
from paths import SUPPORT

from rayirl.service.embedded_ray import embedded_ray
from rayirl.service.privacy import MLFLOW_PRIVATE
from rayirl.service.running import executors

pytest.register_assert_rewrite("commands")
os.environ.update(MLFLOW_PRIVATE, ORT_DISABLE_TELEMETRY="1")
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Ray's workers import the tests' envs, and the package from this checkout.
os.environ["PYTHONPATH"] = os.pathsep.join([str(SUPPORT), str(SUPPORT.parents[1])])
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYIRL_HOME", str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture(scope="session")
def local_ray():
    """One Ray for all the tests that ask for it."""
    with embedded_ray():
        yield


@pytest.fixture(scope="module")
def without_tune(local_ray):
    with executors.using(executors.inline):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the tests that share Ray last, since the others need it not to be running.

    A file's tests stay on one worker, so that its fixtures are built once.
    """
    items.sort(key=lambda item: "local_ray" in item.fixturenames)
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group(
                f"{item.path.stem}-{item.path.parent.name}-{'local_ray' in item.fixturenames}"
            )
        )
