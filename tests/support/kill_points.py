"""Kills a small sweep at each of its file operations in turn, resumes it, and checks the result.

python kill_points.py FOLDER [COUNT [SEED]]

With COUNT, so many points of each kind are drawn. The trials run in the driver's process, without
Ray, and the mirror follows each report at once, so that the operations have one order.
"""

import json
import os
import random
import shutil
import signal
import sys
import traceback
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from sqlalchemy import Engine, event

import rayirl
from rayirl.service.mirroring import embedded_store, tracking
from rayirl.service.mirroring.live_mirror import LiveMirror
from rayirl.service.records.record import SweepRecord, home, sweep_folder
from rayirl.service.running import attempt, executors

EXPERIMENT = {
    "name": "toy",
    "env": "rayirl/TwoEnds-v0",
    "algorithm": "dqn",
    "params": {"hidden": [4], "warmup_steps": 500, "steps_per_update": 100},
    "seeds": [0, 1],
    "stop": {"env_steps": 2100},
    "evaluation": {"episodes": 2},
}
EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}
KINDS = {
    "The store's creation": "/.mlflow.db.",
    "Mirror": "/mlflow.",
    "Lease": "/.drivers",
    "Checkpoint": "/checkpoints",
    "Model": "model",
    "Record": "",
}


def kind_of(path):
    inside = str(path).removeprefix(str(home()))
    return next(kind for kind, mark in KINDS.items() if mark in inside)


def at_each_operation(act):
    """Call `act(path, tear)` before each write. `tear` leaves what a kill within it would."""

    def on_event(name, arguments):
        if name not in EVENTS or not str(path := arguments[0]).startswith(str(home())):
            return
        if name == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if name == "os.mkdir" and os.path.isdir(path):
            return
        if name in ("os.remove", "os.rmdir") and not os.path.exists(path):
            return
        act(path, None)
        if name == "open" and not str(path).endswith(".log"):
            act(path, lambda: os.write(os.open(path, arguments[2]), b'{"half": "a wr'))

    def on_statement(connection, cursor, statement, *_):
        if statement.lstrip().startswith("CREATE TABLE"):  # SQLite commits each by itself.
            act(connection.engine.url.database, None)

    sys.addaudithook(on_event)
    event.listen(Engine, "before_cursor_execute", on_statement)
    event.listen(Engine, "commit", lambda connection: act(connection.engine.url.database, None))


def in_child(work):
    """The exit code of a forked process that calls `work`."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def list_operations(file):
    kinds = []
    at_each_operation(lambda path, tear: kinds.append(kind_of(path)))
    rayirl.run(EXPERIMENT, quiet=True)
    file.write_text(json.dumps(kinds))


def run_until(kind, index):
    seen = Counter()

    def kill_there(path, tear):
        seen[kind_of(path)] += 1
        if (kind_of(path), seen[kind]) == (kind, index + 1):
            if tear:
                tear()
            os.kill(os.getpid(), signal.SIGKILL)

    at_each_operation(kill_there)
    rayirl.run(EXPERIMENT, quiet=True)


def outcome():
    """The models and the steps of the record, once its mirror is found to hold the same."""
    record, client, found = SweepRecord.find("toy"), tracking.connect(), {}
    runs = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    for id, trial in record.trials.items():
        run, steps = client.get_run(record.run_ids()[id]), [row["step"] for row in trial.rows()]
        history = client.get_metric_history(run.info.run_id, "env_steps")
        assert sorted(point.step for point in history) == steps
        assert run.data.params["seed"] == str(trial.stored.seed)
        mirrored = Path(run.info.artifact_uri.removeprefix("file://"))
        for file in [*trial.model.iterdir(), *trial.figures.glob("[!.]*")]:
            assert (mirrored / file.relative_to(trial.folder)).read_bytes() == file.read_bytes()
        found[id] = steps, (trial.model / "weights.safetensors").read_bytes()
    (parent,) = (run for run in runs if "rayirl.trial" not in run.data.tags)
    files = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert files == {"experiment.yaml", "sweep.json", "report"}
    return found


def resume_and_compare(expected):
    if sweep_folder("toy"):
        rayirl.resume("toy", quiet=True)
    else:
        rayirl.run(EXPERIMENT, quiet=True)
    assert outcome() == expected


def main(folder, count=None, seed=0):
    """Print, for each kind of operation, how many points were tried and which failed."""
    os.environ["RAYIRL_HOME"] = str(folder / "unbroken")
    rayirl.run(EXPERIMENT, quiet=True)
    expected, operations = outcome(), folder / "operations.json"
    os.environ["RAYIRL_HOME"] = str(folder / "empty")
    embedded_store.prepare()
    empty_store = embedded_store.path()
    os.environ["RAYIRL_HOME"] = str(folder / "home")
    assert in_child(lambda: list_operations(operations)) == 0
    rng, results = random.Random(int(seed)), defaultdict(lambda: {"points": 0, "failed": []})
    for kind, total in Counter(json.loads(operations.read_text())).items():
        for index in rng.sample(range(total), min(int(count or total), total)):
            shutil.rmtree(home())
            if kind != "The store's creation":  # That takes most of a sweep's time.
                home().mkdir()
                shutil.copy(empty_store, home())
            killed = in_child(lambda: run_until(kind, index))  # noqa: B023
            if not killed:  # With the store in place, the sweep has fewer folders to make.
                continue
            results[kind]["points"] += 1
            if (killed, in_child(lambda: resume_and_compare(expected))) != (-signal.SIGKILL, 0):
                results[kind]["failed"].append([index, killed])
    print(json.dumps(results))


if __name__ == "__main__":
    with (
        executors.using(executors.inline),
        tracking.mlflow_settings(),
        patch("rayirl.service.running.driver.embedded_ray", nullcontext),
        patch("ray.put", lambda value: value),  # RLlib's one use of Ray here.
        patch("ray.init", None),
        patch.object(LiveMirror, "following", lambda self: nullcontext(self._sync([], live=True))),
        patch.object(LiveMirror, "changed", lambda self, id: self._sync([id], live=True)),
        patch.object(attempt, "REPORT_SECONDS", 0),
        patch.object(attempt.Attempt, "_checkpoint_is_due", lambda self: True),
    ):
        main(Path(sys.argv[1]), *sys.argv[2:])
