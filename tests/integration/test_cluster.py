"""Jobs on two nodes, with S3 and MLflow on PostgreSQL, all started as deploy/compose.yaml says."""

import os
import shutil
import threading
import time
from collections import Counter
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from commands import rayirl_cli
from logs import always, offline_plan, training_of, write_log
from mlflow import MlflowClient
from paths import SUPPORT
from stack import MISSING, Stack, wait_for

import rayirl
from rayirl.envs.spec import EnvSpec
from rayirl.io import fs, storage
from rayirl.io.s3 import retrying_outages
from rayirl.service.clusters.jobs import Jobs
from rayirl.service.privacy import environment
from rayirl.service.records import lease
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.sweep import check

pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"needs {MISSING}: see the Makefile")

EXPERIMENT = """
name: walk (1)
env: plant.walk:Faulty
env_config: {pause: 0.002}
algorithm: dist_irl
demos: expert.csv
params: {head: dqn, hidden: [8], steps_per_update: 50, schedule_steps: 5000}
seeds: [0, 1]
stop: {env_steps: 4000}
evaluation: {episodes: 1, max_steps: 3}
"""


@pytest.fixture(scope="module")
def stack():
    with Stack() as stack, environment(stack.variables):
        yield stack.up(workers=[(1, 0), (1, 1)])


@pytest.fixture(scope="module")
def laptop(stack, tmp_path_factory):
    """Runs a command in a folder with an env in a package, its demonstrations, and a file."""
    folder = tmp_path_factory.mktemp("laptop")
    (folder / "plant").mkdir()
    shutil.copy(SUPPORT / "sample_envs.py", folder / "plant/walk.py")
    (folder / "expert.csv").write_text("episode,obs,action\n0,0.0,1\n0,0.5,1\n0,1.0,\n")
    login = ":".join(
        stack.variables[f"AWS_{key}"] for key in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
    )
    (folder / "walk.yaml").write_text(f"{EXPERIMENT}storage: s3://{login}@runs/team")

    def run(*arguments, **variables):
        done = rayirl_cli(*arguments, home=folder / "runs", cwd=folder, PYTHONPATH="", **variables)
        assert not [each for each in stack.secrets.values() if each in done.stdout + done.stderr]
        return done

    run.folder = folder
    return run


def test_a_job_survives_a_node_and_is_extended_fetched_and_evaluated(stack, laptop):
    uri, at = "s3://runs/team/walk (1)", ("--address", stack.jobs)
    job = laptop("submit", "walk.yaml", *at, "--detach", "--json").json

    def trials():
        with suppress(rayirl.InputError):
            return list(SweepRecord.find(uri).trials.values())

    first, second = wait_for(trials)
    wait_for(lambda: all(fs.children(t.folder / "checkpoints") for t in (first, second)))
    nodes = {trial.status()["node"]: trial for trial in (first, second)}
    moved = nodes[stack.node_id("node0")]
    assert len(nodes) == 2
    stack.kill("node0")
    with pytest.raises(rayirl.InputError, match="is running"):
        rayirl.resume(uri)
    followed = laptop("jobs", "logs", "--follow", "walk (1)", *at)
    assert (followed.returncode, "continues from" in followed.stdout) == (0, True), followed.stdout
    assert "WebSocket" not in followed.stdout + followed.stderr
    assert moved.status()["node"] == stack.node_id("node1")
    assert Jobs(stack.jobs).find(job["job_id"])["status"] == "succeeded"

    raised = laptop("resume", uri, *at, "--set", "stop.env_steps=4200", "--json")
    assert [trial["resumed_from"] for trial in raised.json["trials"]] == [4000, 4000]
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    runs = client.search_runs([client.get_experiment_by_name("walk (1)").experiment_id])
    assert Counter(run.info.status for run in runs) == {"FINISHED": 3}
    for trial in raised.json["trials"]:
        steps = [
            point.step for point in client.get_metric_history(trial["mlflow_run_id"], "updates")
        ]
        assert sorted(steps) == [1000, 2000, 3000, 4000, 4200]

    assert laptop("list", "s3://runs/team", "--json").json["sweeps"][0]["finished"] == 2
    assert laptop("fetch", uri).returncode == 0
    assert laptop("evaluate", "walk (1)", "--max-steps=5", "--episodes=1", "--json").json[
        "episodes"
    ]
    assert rayirl.load(uri).act([0.5]) == rayirl.load(f"runs:/{trial['mlflow_run_id']}").act([0.5])

    logs = stack.folder.glob("*/session_2*/logs/**/*.*")
    written = [
        *(laptop.folder / "runs").rglob("*.*"),
        *logs,
        *stack.folder.glob("ray_results/**/*"),
    ]
    secret = stack.variables["AWS_SECRET_ACCESS_KEY"].encode()
    assert [file for file in written if file.is_file() and secret in file.read_bytes()] == []
    assert secret.decode() not in str([run.data for run in runs])


def test_a_share_of_a_gpu_and_a_failed_trial_when_driving_directly(stack, laptop):
    (laptop.folder / "gpu.yaml").write_text(
        "env: plant.walk:Faulty\nenv_config: {fault: {grid: [null, raise]}}\nalgorithm: dqn\n"
        "stop: {env_steps: 500}\nevaluation: {episodes: 1, max_steps: 3}\nresources: {gpus: 0.5}"
    )
    done = laptop("run", "gpu.yaml", "--address", stack.head, "--json")
    finished, failed = done.json["trials"]
    assert (done.returncode, failed["error"]) == (1, "RuntimeError: the valve is stuck")
    record = SweepRecord(laptop.folder / "runs/gpu")
    assert record.trials[finished["id"]].status()["node"] == stack.node_id("node1")


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ("jobs list --address {jobs}", {"RAY_AUTH_TOKEN": "wrong"}, "token"),
        ("jobs list --address {head}", {}, "usually ends in :8265"),
        ("run walk.yaml --address {head} --set name=x", {"RAY_AUTH_TOKEN": "wrong"}, "token"),
        (
            "submit walk.yaml --address {jobs} --set name=x --set resources.cpus=3",
            {},
            "needs processes of 1 x (3 CPU, 0 GPU), and the cluster has nodes of",
        ),
    ],
)
def test_bad_input(stack, laptop, arguments, variables, message):
    done = laptop(*arguments.format(jobs=stack.jobs, head=stack.head).split(), **variables)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not fs.parse_path("s3://runs/team/x").exists()


def test_bad_storage(stack, home):
    keys = {"env": "CartPole-v1", "algorithm": "flow_dqn", "stop": {"iterations": 1}}
    for given, message in {
        "s3://nowhere/runs": "there is no bucket s3://nowhere",
        "s3://me:hunter/2@runs": "cannot reach s3://runs.*credentials",
        "gs://me:hunter2@runs": "neither a folder nor a URI",
    }.items():
        with pytest.raises(rayirl.InputError, match=message) as refusal:
            check(keys | {"storage": given})
        assert "hunter" not in str(refusal.value)


def test_rows_that_were_not_yet_uploaded_survive_the_end_of_a_trial(stack):
    folder = fs.parse_path("s3://runs/rows")
    with lease.holding(folder) as held:
        journal = Journal(TrialRecord(folder / "trials/one"), held)
        journal.rewind()
        journal.add_row({"iterations": 1, "env_steps": 10})
        journal.add_checkpoint(1, {})
        journal.add_row({"iterations": 2, "env_steps": 20})
        journal.truncate_rows(2)
        journal.set_status("finished")
    assert [row["step"] for row in journal.record.rows()] == [10, 20]


def test_one_driver_at_a_time_in_s3(stack):
    sweep = fs.parse_path("s3://runs/leased")
    with lease.holding(sweep), pytest.raises(rayirl.InputError, match="is running"):
        lease.holding(sweep).__enter__()
    assert not lease.is_held(sweep)


@pytest.fixture
def gateway(stack, monkeypatch):
    """Stands before the S3 store. `before(method, path)` may return a status to refuse with."""
    gateway = SimpleNamespace(before=lambda method, path: None)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = gateway.before(self.command, self.path), [], b""
            if not status:
                store = HTTPConnection("127.0.0.1", stack.ports[8333])
                store.request(self.command, self.path, body, dict(self.headers))
                answer = store.getresponse()
                status, headers, content = answer.status, answer.getheaders(), answer.read()
            self.send_response_only(status)
            sized = {"Content-Length": len(content)} | dict(headers)
            for name in sized.keys() - {"Transfer-Encoding"}:
                self.send_header(name, sized[name])
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        gateway.direct = f"?endpoint_override={os.environ['AWS_ENDPOINT_URL']}"
        yield gateway
        server.shutdown()


@pytest.mark.parametrize("then", [{"text": "long" * 99}, {}, None])
def test_an_object_that_changes_between_the_requests_of_a_read(gateway, then):
    direct = fs.parse_path(f"s3://runs/changing.json{gateway.direct}")
    storage.write_json(direct, {"text": "middling"})

    def change(method, path):
        if method == "GET":
            gateway.before = lambda *_: None
            fs.remove(direct) if then is None else storage.write_json(direct, then)

    gateway.before = change
    found = storage.read_json(fs.parse_path("s3://runs/changing.json"), missing={"gone": 1})
    assert found == ({"gone": 1} if then is None else then)


def test_a_policy_for_one_prefix(gateway, home):
    gateway.before = lambda method, path: 403 * ("team" not in path)
    keys = {"env": "CartPole-v1", "algorithm": "dqn", "stop": {"iterations": 1}}
    assert check(keys | {"storage": "s3://runs/team"}).trials
    with pytest.raises(rayirl.InputError, match="cannot reach"):
        check(keys | {"storage": "s3://runs/other"})


def test_the_driver_outlasts_a_short_outage(gateway):
    until, where = time.monotonic() + 4, fs.parse_path("s3://runs/none.json")
    gateway.before = lambda *_: 503 * (time.monotonic() < until)
    with pytest.raises(rayirl.InputError, match="cannot read"):
        fs.read(where)
    with retrying_outages():
        assert fs.read(where) is None


def test_a_dataset_in_s3_is_read_from_there_and_not_copied(stack, tmp_path, home):
    policy, remote = always(EnvSpec(id="CartPole-v1"), 0), fs.parse_path("s3://runs/logs/a.csv")
    fs.copy(Path(write_log(policy, 10, tmp_path / "a.csv", epsilon=1)), remote)
    plan = offline_plan("s3://runs/logs/*.csv")
    assert len(training_of(plan, tmp_path).data.dataset.ends) == 10
    assert [each.name for each in tmp_path.glob("*/inputs/*/*")] == ["dataset.json"]
    fs.copy(Path(write_log(policy, 10, tmp_path / "a.csv", seed=1, epsilon=1)), remote)
    with pytest.raises(rayirl.InputError, match="have changed"):
        training_of(plan, tmp_path)
