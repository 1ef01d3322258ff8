"""Faults that take too long for the tests, and what a sweep costs besides its training.

python benchmarks/cluster.py [kills] [chain_kills] [outages] [overhead] [records]

`outages` needs the S3 server and PostgreSQL that `make install` fetches.
"""

import json
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import psutil
from common import HERE, header, main, row
from irl_tasks import lake

from rayirl.data.demos.table_files import write_table
from rayirl.io import storage
from rayirl.service.mirroring import tracking
from rayirl.service.privacy import environment
from rayirl.service.records.record import SweepRecord, home, sweep_folder
from rayirl.service.records.trial_record import TrialRecord

sys.path.append(str(HERE.parent / "tests/support"))
from stack import Stack, wait_for

MIXED = {"cameo": {"success_return": 0.5}, "flow_dqn": {}, "dist_irl": {}}
WAYS_TO_KILL = [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.killpg, signal.SIGINT)]
POLE = {"env": "CartPole-v1", "algorithm": "flow_dqn", "evaluation": {"episodes": 2}}


def start(*arguments):
    command = [sys.executable, "-m", "rayirl", *map(str, arguments)]
    with (home() / "output.log").open("w") as log:
        return psutil.Popen(command, stdout=log, stderr=log, start_new_session=True)


def file_of(name, **keys):
    path = home() / f"{name}.yaml"
    path.write_text(json.dumps(keys))
    return path


def finish(*arguments):
    """The CPU-seconds that the command's own process took."""
    before = sum(os.times()[2:4])
    assert start(*arguments).wait() == 0, (home() / "output.log").read_text()
    return sum(os.times()[2:4]) - before


def models(sweep):
    trials = SweepRecord.find(sweep).trials
    return {id: (each.model / "weights.safetensors").read_bytes() for id, each in trials.items()}


def mirror_is_whole(sweep):
    """One finished run for each trial and for the sweep, with each recorded step once."""
    record = SweepRecord.find(sweep)
    with tracking.mlflow_settings():
        client = tracking.connect()
        runs = client.search_runs([client.get_experiment_by_name(record.name).experiment_id])
        return [run.info.status for run in runs] == ["FINISHED"] * (len(record.trials) + 1) and all(
            sorted(point.step for point in client.get_metric_history(run, "env_steps"))
            == [each["step"] for each in record.trials[id].rows()]
            for id, run in record.run_ids().items()
        )


def chain_kills():
    """In a mixed sweep the chains finish too soon to be hit."""
    kills({"cameo": {"success_return": 0.5}}, count=6, iterations=60, prefix="chains")


def kills(methods=MIXED, count=20, iterations=10, prefix="mixed"):
    """SIGKILL to the driver, to its process group, or Ctrl-C; from start-up to the last export."""
    rng, killed, sweeps, hit = random.Random(0), 0, [], Counter()
    write_table(lake(True, 10).demos(0), home() / "demos.csv")
    keys = {"env": "FrozenLake-v1", "algorithm": methods}
    keys["demos"] = "demos.csv" if "dist_irl" in methods else None
    file = file_of(prefix, **keys, stop={"iterations": iterations}, evaluation={"episodes": 5})
    finish("run", file)
    while killed < count:
        sweeps.append(name := f"{prefix}{len(sweeps)}")
        while True:
            begun = (home() / name / "sweep.json").exists()
            driver = start(*(["resume", name] if begun else ["run", file, "--set", f"name={name}"]))
            if killed % 4:  # Or nearly every kill would fall in the start-up.
                until_training(name, driver)
            try:
                status = driver.wait(rng.uniform(0, 6) if killed < count else None)
                assert status == 0, (home() / "output.log").read_text()
                break
            except psutil.TimeoutExpired:
                send, sent = WAYS_TO_KILL[killed % 3]
                hit.update(running(name))
                send(driver.pid, sent)
                driver.wait(60)
                killed += 1
    header(
        "Kills", "Unfinished trials hit", "Sweeps", "With the same models", "With a whole mirror"
    )
    same = sum(models(name) == models(prefix) for name in sweeps)
    row(killed, dict(hit), len(sweeps), same, sum(map(mirror_is_whole, sweeps)))


def running(sweep):
    trials = SweepRecord.find(sweep).trials.values() if sweep_folder(sweep) else ()
    return [each.stored.algorithm for each in trials if each.status()["status"] == "running"]


def until_training(sweep, driver):
    began = time.time()

    def has_new_rows():
        files = (home() / sweep).glob("trials/*/metrics.jsonl")
        return any(row["time"] > began for file in files for row in TrialRecord(file.parent).rows())

    wait_for(lambda: driver.poll() is not None or has_new_rows())


def outages():
    keys = POLE | {"storage": "s3://runs", "stop": {"env_steps": 25_000}}
    header("Outage", "Seconds of training", "Exit status", "Same model", "Whole mirror")
    with Stack() as stack, environment(stack.up().variables):
        stack.kill("head")
        for name, service in {"none": None, "MLflow": "mlflow", "S3": "s3"}.items():
            uri, driver = f"s3://runs/{name}", start("run", file_of(name, **keys))
            if service:
                wait_for(lambda: "Running" in (home() / "output.log").read_text())
                wait_for(lambda uri=uri: SweepRecord.find(uri).run_ids())
                stack.kill(service)
            status = driver.wait()
            if service:
                print((home() / "output.log").read_text(), file=sys.stderr)
                stack.start(service)
                wait_for(lambda uri=uri: start("list", uri).wait() == 0)
                finish("sync" if service == "mlflow" else "resume", uri)
            (trial,) = SweepRecord.find(uri).trials.values()
            seconds, same = (
                trial.latest_metrics()["seconds"],
                models(uri) == models("s3://runs/none"),
            )
            row(name, f"{seconds:.1f}", status, same, mirror_is_whole(uri))


def overhead():
    """Ray's own processes and its start-up count too. The long trials make no updates."""
    header("Sweep", "CPU-seconds, all", "The driver's", "Driver's MB at 1/4", "At the end")
    # A worker imports this with its env, and then reports every iteration, as a slow trial does.
    eager = (
        "from rayirl.service.running import attempt, worker\n"
        "attempt.REPORT_SECONDS = 0\n"
        "worker.TrialWorker._report_is_due = lambda self: bool(self.unreported)\n"
        "worker.TrialWorker._queue_call = lambda self: False\n"
    )
    (home() / "eager.py").write_text(eager)
    busy = {"params": {"warmup_steps": 10**6}, "env": "eager:rayirl/TwoEnds-v0"}
    for name, trials, stop in [("short", 200, {"env_steps": 8}), ("long", 2, {"iterations": 500})]:
        keys = POLE | (busy if trials == 2 else {}) | {"seeds": list(range(trials)), "stop": stop}
        spent, memory = {}, []
        driver = start("run", file_of(name, **keys))
        while driver.poll() is None and driver.status() != psutil.STATUS_ZOMBIE:
            memory.append(driver.memory_info().rss / 1e6)
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    spent[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.5)
        count, total, own = (
            trials * stop.get("iterations", 1),
            sum(spent.values()),
            spent[driver.pid],
        )
        sizes = (f"{size:.0f}" for size in (memory[len(memory) // 4], max(memory)))
        what = f"{trials} trials, per {'result' if trials == 2 else 'trial'}"
        row(what, f"{total / count:.3f}", f"{own / count:.3f}", *sizes)


def records():
    """Copies of one real trial of 10 results, with its model and figure."""
    finish("run", file_of("one", **POLE, stop={"iterations": 10}))
    one = SweepRecord.find("one")
    (trial,) = one.trials.values()
    shutil.rmtree(Path(trial.folder, "checkpoints"))
    header("Trials", "`list`, CPU-seconds", "`sync`", "`sync` again")
    for count in (100, 1_000):
        name, copies = f"copies{count}", [trial.stored.with_seed(seed) for seed in range(count)]
        experiment = one.experiment.model_copy(update={"name": name, "seeds": list(range(count))})
        for each in SweepRecord.create(home() / name, experiment, copies, {}).trials.values():
            described = each.stored
            shutil.copytree(trial.folder, each.folder, dirs_exist_ok=True)
            storage.write_json(each.description, described.model_dump())
        listing = fmean(finish("list", name) for _ in range(2))
        row(count, f"{listing:.1f}", *(f"{finish('sync', name):.1f}" for _ in range(2)))


if __name__ == "__main__":
    main(
        ray=False,
        kills=kills,
        chain_kills=chain_kills,
        outages=outages,
        overhead=overhead,
        records=records,
    )
