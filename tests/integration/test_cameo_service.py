"""`algorithm: cameo` under real Ray, on two nodes."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import ray
from commands import in_process, rayirl_cli
from mlflow import MlflowClient
from paths import SUPPORT
from ray.cluster_utils import Cluster

import rayirl
from rayirl.algorithms.cameo import CameoTraining
from rayirl.cameo.search import Search, local_workers
from rayirl.core.resources import Reservation
from rayirl.core.training import Budget
from rayirl.service.privacy import RAY_PRIVATE, environment
from rayirl.service.sweep import check

GRID = {"env": "rayirl/Gridworld-v0", "algorithm": "cameo", "stop": {"env_steps": 200_000}}
MIXED = """
env: CartPole-v1
env_config: {max_episode_steps: 60}
algorithm:
  cameo:
    success_return: {grid: [55, 61]}
    descriptors: {mean_obs_0: [-0.5, 0.5], "beside:last_place": [-1, 1]}
    bins: 6
  flow_dqn: {steps_per_update: 200}
params: {hidden: [8]}
stop: {iterations: 5}
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameo")
    shutil.copy(SUPPORT / "sample_envs.py", folder / "beside.py")
    (folder / "pole.yaml").write_text(MIXED)
    done = rayirl_cli("run", folder / "pole.yaml", "--json", home=folder)
    done.home, (done.found, done.empty, done.agent) = folder, done.json["trials"]
    return done


def test_several_algorithms_in_one_sweep(ran):
    assert (ran.returncode, ran.json["metric"]) == (0, "eval/return_mean")
    assert [trial["algorithm"] for trial in ran.json["trials"]] == ["cameo", "cameo", "flow_dqn"]
    assert ran.found["metrics"]["eval/return_mean"] >= 55
    assert ran.found["metrics"]["set/policies"] == len(rayirl.load(ran.found["model"])) > 2
    client = MlflowClient(f"sqlite:///{ran.home}/mlflow.db")
    figures = {file.path for file in client.list_artifacts(ran.found["mlflow_run_id"], "figures")}
    names = ["progress", "visitation", "paths", "similarity", "descriptors", "risk"]
    assert figures == {f"figures/{name}.png" for name in names}


def test_when_nothing_succeeds(ran):
    assert (ran.empty["status"], ran.empty["metrics"]["set/policies"]) == ("finished", 0)
    assert "No policy reached 61, so the set is empty. The best return seen was 60" in ran.stderr
    assert in_process("policies", ran.empty["model"], "--json", home=ran.home).json == {
        "policies": []
    }
    with pytest.raises(rayirl.InputError, match="no policy succeeded"):
        rayirl.load(ran.empty["model"]).act([0] * 4)


def test_listing_and_evaluating_policies(ran):
    model = ran.found["model"]
    options = ["--where", "mean_obs_0 > 0", "--sort", "mean_obs_0", "--ascending", "--json"]
    rows = in_process("policies", model, *options, home=ran.home).json["policies"]
    table = rayirl.load(model).table
    assert (
        [row["mean_obs_0"] for row in rows] == sorted(x for x in table["mean_obs_0"] if x > 0) != []
    )
    assert in_process("evaluate", f"{model}#1", "--json", home=ran.home).json["return_mean"] > 50
    for arguments, message in [
        (["evaluate", f"{model}#999"], "no policy 999"),
        (["policies", model, "--sort", "cvr"], "Did you mean 'cvar'"),
        (["policies", model, "--set-policy", "--sort", "cvar"], "leave out --where, --sort"),
        (["policies", model, "--where", "__import__('os')"], "--where takes"),
    ]:
        done = in_process(*arguments, home=ran.home)
        assert (done.returncode, message in done.stderr) == (2, True)


def test_a_set_loads_without_ray_or_torch(ran):
    script = (
        "import sys, rayirl; rayirl.load(sys.argv[1]).act([0] * 4); "
        "print({'ray', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, ran.found["model"]]) == b"set()\n"


@pytest.fixture
def two_nodes(tmp_path_factory):
    with environment(RAY_PRIVATE), pytest.MonkeyPatch.context() as patch:
        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None)
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        patch.setenv("RAY_AUTH_TOKEN", "0" * 64)
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=2)
            ray.init(cluster.address, log_to_driver=False)
            yield
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_actors_on_two_nodes_and_one_is_killed(home, two_nodes, monkeypatch):
    (trial,) = check(GRID | {"resources": {"actors": 2}}).trials
    reservation = Reservation.for_chains(trial.resources)
    group = ray.util.placement_group(reservation.bundles[1:], reservation.strategy)
    monkeypatch.setattr(ray.util, "get_current_placement_group", lambda: group)
    training = CameoTraining(trial)
    budget = Budget.of(trial.stop, seconds_used=0)

    def node_and_pid():
        def ask(actor):
            return ray.get_runtime_context().get_node_id(), os.getpid()

        return ray.get([actor.__ray_call__.remote(ask) for actor in training.actors])

    (first_node, victim), (second_node, _) = node_and_pid()
    assert first_node != second_node
    for _ in range(3):
        metrics = training.step(budget)
    os.kill(victim, signal.SIGKILL)
    while not trial.stop.reached(metrics):
        metrics = training.step(budget)
    assert node_and_pid()[0][1] != victim

    unbroken = Search(training.task, trial.seed, 2, local_workers(training.task, 2))
    while unbroken.env_steps < trial.stop.env_steps:
        unbroken.round(trial.stop.env_steps - unbroken.env_steps)
    outcome = training.finish()
    assert len(outcome.model) == unbroken.archive.succeeding.sum() > 20
    assert {p.theta.tobytes() for p in outcome.model} <= {
        t.tobytes() for t in unbroken.archive.thetas
    }
    assert all(path.endswith(" 24") for path in outcome.model.table["path"])
