"""The manifests, and the checks and shipping that come before a job."""

import json
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from jsonschema import Draft7Validator
from paths import ROOT
from ruamel.yaml import YAML
from stack import COMPOSE

from rayirl import InputError
from rayirl.core.resources import Reservation, Resources
from rayirl.errors import redact
from rayirl.service.clusters import jobs, preflight, shipping
from rayirl.service.experiments import placement
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.machine import versions
from rayirl.service.privacy import environment
from rayirl.service.sweep import check

SCHEMAS = ROOT.parent / "shared" / "data" / "kuberay"
POLE = {"env": "CartPole-v1", "algorithm": "flow_dqn", "stop": {"iterations": 1}}


def strict(schema):
    """Return a schema that refuses unknown keys, which the published ones accept."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: strict(value) for key, value in schema.items()}
    return ({"additionalProperties": False} if "properties" in schema else {}) | schema


@pytest.mark.parametrize("name", ["cluster", "job"])
def test_the_kuberay_manifests(name):
    manifest = YAML(typ="safe").load(ROOT / f"deploy/kuberay/{name}.yaml")
    cluster = manifest["spec"].get("rayClusterSpec", manifest["spec"])
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text()
    if not SCHEMAS.exists():
        pytest.skip("KubeRay's schemas are not beside this checkout")
    validator = Draft7Validator(
        strict(json.loads((SCHEMAS / f"ray{name}s.schema.json").read_text()))
    )
    validator.validate(manifest)
    cluster["workerGroupSpecs"][0]["maxReplica"] = 1
    assert not validator.is_valid(manifest)


def test_compose_holds_no_secret_and_publishes_on_loopback():
    for service in COMPOSE.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for name, value in service["environment"].items():
            if re.search("TOKEN|PASSWORD|KEY", name):
                assert re.fullmatch(r"\$\{\w+:\?\}", value)


@pytest.mark.parametrize(
    ("resources", "nodes", "fits"),
    [
        ({"cpus": 3}, [(2, 0), (2, 0)], False),
        ({"env_runners": 3}, [(2, 0), (2, 0)], True),
        ({"env_runners": 4}, [(2, 0), (2, 0)], False),
        ({"gpus": 0.5}, [(2, 0), (0, 1)], False),
        ({"gpus": 1, "learners": 2}, [(2, 1), (1, 0)], True),
        ({"gpus": 2, "learners": 2}, [(8, 1), (8, 0)], False),
    ],
)
def test_placement(resources, nodes, fits):
    supply = [{"CPU": cpus, "GPU": gpus} for cpus, gpus in nodes]
    assert placement.fits(Reservation.for_learning(Resources(**resources)), supply) == fits


@pytest.mark.parametrize(
    ("variables", "resources", "waits"),
    [
        ({}, {}, []),
        ({preflight.MANAGED: "head"}, {}, [600]),
        ({preflight.MANAGED: "pod", preflight.KUBERAY_COMMAND: "ray start --head"}, {}, []),
        ({preflight.MANAGED: "pod", preflight.KUBERAY_COMMAND: "--head --no-monitor"}, {}, [600]),
        ({preflight.WAIT: "9"}, {}, [9]),
        ({preflight.WAIT: "9"}, {"wait_seconds": 0}, []),
    ],
)
def test_how_long_a_cluster_is_waited_for(home, monkeypatch, variables, resources, waits):
    waited, plan = [], check(POLE | {"resources": resources | {"gpus": 1}}, here=False)
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 8}}])
    monkeypatch.setattr(preflight, "_grows_to_fit", lambda _, seconds: waited.append(seconds))
    with environment(variables), pytest.raises(InputError, match=r"nodes of 1 x \(8 CPU, 0 GPU"):
        preflight.check_placement(plan.experiment, print)
    assert waited == waits


def test_learners_cannot_share_a_gpu(home):
    with pytest.raises(InputError, match=r"NCCL.*Set it to 2"):
        check(POLE | {"resources": {"gpus": 1, "learners": 2}}, here=False)
    assert check(POLE | {"resources": {"gpus": 2, "learners": 2}}, here=False).trials


def test_each_image_is_built_once_and_holds_every_searcher(home):
    built = [service["image"] for service in COMPOSE.values() if "build" in service]
    assert sorted(built) == ["rayirl:cpu", "rayirl:cuda"]
    assert "optuna]" in (ROOT / "deploy/Dockerfile").read_text()
    search = {
        "params": {"lr": {"uniform": [0.1, 1]}},
        "tune": {"searcher": "optuna", "num_samples": 3},
    }
    plain, searching = (set(jobs._requirements(check(POLE | x).experiment)) for x in ({}, search))
    assert searching - plain == {"optuna>=4"}


def test_ray_ships_a_module_that_git_ignores_and_waits_for_pip(tmp_path):
    from ray._private.runtime_env.packaging import create_package
    from ray.runtime_env import RuntimeEnv

    (module := tmp_path / "sim").mkdir()
    (module / ".gitignore").write_text("*.so")
    (module / "_sim.so").touch()
    runtime = Runtime(py_modules=[str(module)], pip=["casadi"])
    with shipping.shipment(runtime, [], print) as runtime_env:
        create_package(runtime_env["py_modules"][1], tmp_path / "a.zip", include_gitignore=True)
        assert RuntimeEnv(**runtime_env)["config"]["setup_timeout_seconds"] == 1200
    assert "_sim.so" in zipfile.ZipFile(tmp_path / "a.zip").namelist()


def test_a_node_reports_what_it_lacks(tmp_path):
    def probe(env_specs=(), **wanted):
        return preflight._probe._function(env_specs, tmp_path, "node", versions() | wanted)

    def missing():
        raise InputError("no module named 'casadi'.")

    assert "folder that every node mounts" in probe()
    (tmp_path / "driver").touch()
    assert probe(torch=versions()["torch"].partition("+")[0] + "+cu130") is None
    assert "the driver's is 1.0" in probe(numpy="1.0")
    assert "runtime.pip" in probe([SimpleNamespace(make=missing)])


def test_what_is_shipped(tmp_path, home, monkeypatch):
    shipped = ["mine.py", "maps/lake.txt"]
    for name in [*shipped, ".env", "queue.py", "venv/pyvenv.cfg", "old/a/sweep.json", "x.log"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("from sample_envs import Constant")
    runtime = {"excludes": ["*.log", "*.yaml"], "env_vars": {"MY_TOKEN": "hunter2", "LEVEL": 3}}
    (tmp_path / "a.yaml").write_text(
        json.dumps(POLE | {"env": "mine:Constant", "runtime": runtime})
    )
    plan = check(tmp_path / "a.yaml")
    with shipping.shipment(plan.experiment.runtime, plan.trials, print) as runtime_env:
        root = Path(runtime_env["working_dir"])
        assert {str(file.relative_to(root)) for file in root.rglob("[!.]*.*")} == set(shipped)
        assert not (root / ".env").exists()
        assert {"MY_TOKEN": "hunter2", "LEVEL": "3"}.items() < runtime_env["env_vars"].items()
    assert "hunter2" not in str(plan.create().manifest)
    monkeypatch.setattr(shipping, "MAX_UPLOAD", 40)
    with pytest.raises(InputError, match=r"Ray's limit.*runtime.excludes"):
        shipping.shipment(plan.experiment.runtime, plan.trials, print).__enter__()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://me:p@ss@host:5000/x now", "at http://host:5000/x now"),
        ("s3://KEY:se/cret@runs/a@b", "s3://runs/a@b"),
        ("git+https://token@host/repo@v1", "git+https://host/repo@v1"),
        ("postgresql://host/db?password=abc&x=1", "postgresql://host/db?password=...&x=1"),
        (
            "git+ssh://git@host/repo http://host:80/a@b",
            "git+ssh://git@host/repo http://host:80/a@b",
        ),
    ],
)
def test_logins_are_taken_out_of_uris(text, shown):
    assert redact(text) == shown


def test_modules_and_variables_of_the_runtime_serve_the_check_and_the_model(tmp_path, home):
    (tmp_path / "afar").mkdir()
    source = "import os\nfrom sample_envs import Constant\nassert os.environ['PLANT_KEY']"
    (tmp_path / "afar/__init__.py").write_text(source)
    runtime = {"py_modules": [tmp_path / "afar"], "env_vars": {"PLANT_KEY": "x"}}
    (trial,) = check(POLE | {"env": "afar:Constant", "runtime": runtime}).trials
    assert trial.env.search_path == [str(tmp_path)]
