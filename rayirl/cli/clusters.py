"""The commands for jobs on a cluster. They import Ray late, to keep the others quick."""

import json
import os
import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rayirl.cli import tables
from rayirl.cli.common import (
    BAD_INPUT,
    TRIAL_FAILED,
    AsJson,
    Detach,
    File,
    Overrides,
    Overwrite,
    conclude,
    show,
    with_env,
    working,
)
from rayirl.errors import InputError, StorageError, redact
from rayirl.io import fs, storage
from rayirl.service.experiments.source import Source
from rayirl.service.mirroring import embedded_store, tracking
from rayirl.service.records.record import SweepRecord, Writers
from rayirl.service.running.driver import Driver, check_name, version_notes
from rayirl.service.running.plan import Plan, make_plan
from rayirl.service.running.resumption import Resumption, plan_resumption
from rayirl.utils.interrupts import INTERRUPTED

if TYPE_CHECKING:
    from rayirl.service.clusters.jobs import Jobs

RESULT_MARK = "rayirl result: "
STARTED = r"Running .*\d trials? in |Waiting up to "

app = typer.Typer(no_args_is_help=True, help="List, read and stop the jobs on a cluster.")

Address = Annotated[
    str,
    Option(
        metavar="URL",
        envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"],
        help="Ray's Jobs API, such as http://HOST:8265. The token is RAY_AUTH_TOKEN.",
    ),
]
Job = Annotated[str, Argument(metavar="JOB", help="A job's id, or its sweep's name.")]


def submit(
    file: File,
    address: Address,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Run an experiment as a job on a cluster.

    It goes on without this machine.

    \b
    rayirl submit pole.yaml --address http://HOST:8265 --set storage=s3://runs
    """
    plan = with_env(lambda: make_plan(Source.of(file, overrides or ())))
    with working():
        jobs = _connect(address)
        with suppress(StorageError):  # The cluster may reach what this machine cannot.
            check_name(plan.folder, overwrite)
        request = {"overwrite": overwrite, "notes": plan.notes, "as_json": as_json}
        job_id = jobs.submit(
            plan.experiment, plan.trials, plan.folder, request, plan.create, tables.say
        )
    _attend(jobs, job_id, detach, as_json)


def resume_as_job(
    record: SweepRecord, address: str, overrides: list[str], detach: bool, as_json: bool
) -> None:
    plan = with_env(lambda: plan_resumption(record, overrides, here=False))
    for note in plan.notes:
        tables.say(note)
    with working():
        experiment, jobs = (
            record.experiment.model_copy(update={"runtime": plan.runtime}),
            _connect(address),
        )
        trials = [each.trial for each in record.trials.values()]
        request = {"overrides": overrides, "as_json": as_json}
        job_id = jobs.submit(experiment, trials, record.folder, request, None, tables.say)
    _attend(jobs, job_id, detach, as_json)


def drive(shipped: Path) -> None:
    """What a job runs on the cluster."""
    from rayirl.service.clusters.jobs import REQUEST, STAGED

    request = storage.read_json(shipped / REQUEST)
    folder, home = fs.parse_path(request["folder"]), Path(request["home"])
    tracking.adopt(request["tracking"])
    if home.is_dir():
        os.environ["RAYIRL_HOME"] = str(home)
    elif folder.parent == home:
        raise InputError(
            f"{home} is on your machine, and not on the cluster. Set `storage` to a folder that "
            "every node mounts, or to s3://..."
        )
    driver = Driver(
        os.environ.get("RAY_ADDRESS", "auto"),
        in_job=True,
        mirrored=home.is_dir() or not embedded_store.is_used(),
    )
    if "overrides" in request:
        record = SweepRecord.find(folder)  # The job has brought its variables.
        work = partial(
            driver.resume, Resumption(record, request["overrides"], record.experiment.runtime, [])
        )
    else:
        staged = SweepRecord(shipped / STAGED)
        notes = request["notes"] + version_notes(request["versions"], "your machine has")
        trials = [each.stored for each in staged.trials.values()]
        inputs: Writers = {"inputs": partial(fs.copy, staged.folder / "inputs")}
        plan = Plan(staged.experiment, trials, folder, notes, inputs, withheld=staged.withheld)
        work = partial(driver.run, plan, request["overwrite"])

    def tell(result: dict[str, Any]) -> None:
        print(f"{RESULT_MARK}{json.dumps(result)}", flush=True)

    conclude(work, folder, tell if request["as_json"] else None)


@app.command("list")
def list_(address: Address, as_json: AsJson = False) -> None:
    """List the jobs that rayirl submitted."""
    jobs = _connect(address).all()
    if as_json:
        show({"jobs": jobs})
    elif jobs:
        show(tables.jobs(jobs))
    else:
        tables.say("There are no jobs. Start one with: rayirl submit FILE")


@app.command()
def logs(
    job: Job,
    address: Address,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Until it ends, with its status.")
    ] = False,
) -> None:
    """Show what a job has printed."""
    jobs = _connect(address)
    found = jobs.find(job)

    def echo(line: str) -> None:
        if not line.startswith(RESULT_MARK):
            print(line, flush=True)

    if follow:
        _exit_as(jobs, jobs.follow(found["id"], echo))
    for line in [*jobs.logs(found["id"]), *filter(None, [found["error"]])]:
        echo(line)


@app.command()
def stop(job: Job, address: Address, as_json: AsJson = False) -> None:
    """Stop a job. Its sweep can be resumed."""
    jobs = _connect(address)
    ended = jobs.stop(jobs.find(job)["id"])
    if as_json:
        show(ended)
    tables.say(f"Job {ended['id']} has {ended['status']}.")
    if ended["status"] == "stopped":
        tables.say(f"To go on: {_command(jobs, 'resume', ended['folder'])}")


def _connect(address: str) -> "Jobs":
    from rayirl.service.clusters.jobs import Jobs

    return Jobs(address)


def _attend(jobs: "Jobs", job_id: str, detach: bool, as_json: bool) -> None:
    job, result = jobs.find(job_id), dict[str, Any]()
    again = f"To watch it: {_command(jobs, 'jobs', 'logs', '--follow', job_id)}"
    tables.say(f"Submitted job {job_id}. Ctrl-C leaves it running.")

    def on_line(line: str) -> None:
        if line.startswith(RESULT_MARK):
            result.update(json.loads(line.removeprefix(RESULT_MARK)))
        else:
            tables.say(line)

    try:
        job = jobs.follow(job_id, on_line, STARTED if detach else None)
    except KeyboardInterrupt:
        tables.say(f"The job goes on. {again}")
        raise typer.Exit(INTERRUPTED) from None
    except InputError as error:
        raise InputError(f"{error}\nThe job does not need this connection. {again}") from None
    if as_json:
        show({"job_id": job_id, "name": job["name"], "folder": job["folder"]} | result)
    if job["status"] == "running":
        tables.say(again)
    else:
        _exit_as(jobs, job)


def _exit_as(jobs: "Jobs", job: dict[str, Any]) -> None:
    if job["error"]:
        tables.say(f"Error: job {job['id']} could not run: {job['error']}")
    elif job["status"] != "succeeded" and job["exit_code"] != BAD_INPUT:
        tables.say(f"To go on with it on the cluster: {_command(jobs, 'resume', job['folder'])}")
    failure = BAD_INPUT if job["exit_code"] == BAD_INPUT else TRIAL_FAILED
    raise typer.Exit({"succeeded": 0, "stopped": INTERRUPTED}.get(job["status"], failure))


def _command(jobs: "Jobs", *words: str) -> str:
    return shlex.join(["rayirl", *words, "--address", redact(jobs.address)])
