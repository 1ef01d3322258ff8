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

from rayirl.cli import common, tables
from rayirl.cli.common import AsJson, Detach, File, Overrides, Overwrite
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
"""Starts the line of a job's log that holds its result as JSON."""
STARTED = r"Running .*\d trials? in |Waiting up to "
"""Matches the line of a job's log after which --detach returns."""

app = typer.Typer(no_args_is_help=True, help="List, read and stop the jobs on a cluster.")

_ADDRESS_VARIABLES = ["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"]
_ADDRESS_HELP = "Ray's Jobs API, such as http://HOST:8265. The token is RAY_AUTH_TOKEN."
Address = Annotated[str, Option(metavar="URL", envvar=_ADDRESS_VARIABLES, help=_ADDRESS_HELP)]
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

    The job keeps running if this machine disconnects.

    \b
    rayirl submit pole.yaml --address http://HOST:8265 --set storage=s3://runs
    """
    plan = common.with_env(lambda: make_plan(Source.of(file, overrides or ())))
    with common.working():
        jobs = _connect(address)
        with suppress(StorageError):  # The cluster may reach what this machine cannot.
            check_name(plan.folder, overwrite)
        request = {"overwrite": overwrite, "notes": plan.notes, "as_json": as_json}
        job_id = jobs.submit(
            plan.experiment, plan.trials, plan.folder, request, plan.create, tables.say
        )
    _follow(jobs, job_id, detach, as_json)


def resume_as_job(
    record: SweepRecord, address: str, overrides: list[str], detach: bool, as_json: bool
) -> None:
    """Submit a job that resumes a sweep, and follow it."""
    plan = common.with_env(lambda: plan_resumption(record, overrides, here=False))
    for note in plan.notes:
        tables.say(note)
    with common.working():
        jobs = _connect(address)
        experiment = record.experiment.model_copy(update={"runtime": plan.runtime})
        trials = [each.trial for each in record.trials.values()]
        request = {"overrides": overrides, "as_json": as_json}
        job_id = jobs.submit(experiment, trials, record.folder, request, None, tables.say)
    _follow(jobs, job_id, detach, as_json)


def drive(shipped: Path) -> None:
    """Drive a sweep from within a job. `shipped` is the folder that `Jobs.submit` uploaded."""
    from rayirl.service.clusters.jobs import REQUEST, STAGED

    request = storage.read_json(shipped / REQUEST)
    folder = fs.parse_path(request["folder"])
    home = Path(request["home"])
    tracking.adopt(request["tracking"])
    if home.is_dir():
        os.environ["RAYIRL_HOME"] = str(home)
    elif folder.parent == home:
        raise InputError(
            f"{home} is on your machine, and not on the cluster. Set `storage` to a folder that "
            "every node mounts, or to s3://..."
        )
    mirrored = home.is_dir() or not embedded_store.is_used()
    driver = Driver(os.environ.get("RAY_ADDRESS", "auto"), in_job=True, mirrored=mirrored)
    if "overrides" in request:
        record = SweepRecord.find(folder)  # Secret variables are in the job's environment.
        resumption = Resumption(record, request["overrides"], record.experiment.runtime, [])
        work = partial(driver.resume, resumption)
    else:
        staged = SweepRecord(shipped / STAGED)
        notes = request["notes"] + version_notes(request["versions"], "your machine has")
        trials = [each.stored for each in staged.trials.values()]
        inputs: Writers = {"inputs": partial(fs.copy, staged.folder / "inputs")}
        plan = Plan(staged.experiment, trials, folder, notes, inputs, withheld=staged.withheld)
        work = partial(driver.run, plan, request["overwrite"])

    def print_json(result: dict[str, Any]) -> None:
        print(f"{RESULT_MARK}{json.dumps(result)}", flush=True)

    common.conclude(work, folder, print_json if request["as_json"] else None)


@app.command("list")
def list_(address: Address, as_json: AsJson = False) -> None:
    """List the jobs that rayirl submitted."""
    jobs = _connect(address).all()
    if as_json:
        common.show({"jobs": jobs})
    elif jobs:
        common.show(tables.jobs(jobs))
    else:
        tables.say("There are no jobs. Start one with: rayirl submit FILE")


@app.command()
def logs(
    job: Job,
    address: Address,
    follow: Annotated[bool, Option("--follow", "-f", help="Follow it to its end.")] = False,
) -> None:
    """Show what a job has printed.

    With --follow, this exits with the job's status.
    """
    jobs = _connect(address)
    found = jobs.find(job)

    def echo(line: str) -> None:
        if not line.startswith(RESULT_MARK):
            print(line, flush=True)

    if follow:
        _exit_with_status(jobs, jobs.follow(found["id"], echo))
    for line in [*jobs.logs(found["id"]), *filter(None, [found["error"]])]:
        echo(line)


@app.command()
def stop(job: Job, address: Address, as_json: AsJson = False) -> None:
    """Stop a job. Its sweep can be resumed."""
    jobs = _connect(address)
    ended = jobs.stop(jobs.find(job)["id"])
    if as_json:
        common.show(ended)
    tables.say(f"Job {ended['id']} has {ended['status']}.")
    if ended["status"] == "stopped":
        tables.say(f"To continue: {_command(jobs, 'resume', ended['folder'])}")


def _connect(address: str) -> "Jobs":
    from rayirl.service.clusters.jobs import Jobs

    return Jobs(address)


def _follow(jobs: "Jobs", job_id: str, detach: bool, as_json: bool) -> None:
    """Print a job's log until it ends, or with `detach` until its sweep has started."""
    job = jobs.find(job_id)
    result: dict[str, Any] = {}
    hint = f"To watch it: {_command(jobs, 'jobs', 'logs', '--follow', job_id)}"
    tables.say(f"Submitted job {job_id}. Ctrl-C leaves it running.")

    def on_line(line: str) -> None:
        if line.startswith(RESULT_MARK):
            result.update(json.loads(line.removeprefix(RESULT_MARK)))
        else:
            tables.say(line)

    try:
        job = jobs.follow(job_id, on_line, STARTED if detach else None)
    except KeyboardInterrupt:
        tables.say(f"The job keeps running. {hint}")
        raise typer.Exit(INTERRUPTED) from None
    except InputError as error:
        raise InputError(f"{error}\nThe job does not need this connection. {hint}") from None
    if as_json:
        common.show({"job_id": job_id, "name": job["name"], "folder": job["folder"]} | result)
    if job["status"] == "running":
        tables.say(hint)
    else:
        _exit_with_status(jobs, job)


def _exit_with_status(jobs: "Jobs", job: dict[str, Any]) -> None:
    """Exit as the job did, after printing why it failed or how to continue it."""
    if job["error"]:
        tables.say(f"Error: job {job['id']} could not run: {job['error']}")
    elif job["status"] != "succeeded" and job["exit_code"] != common.BAD_INPUT:
        tables.say(f"To continue it on the cluster: {_command(jobs, 'resume', job['folder'])}")
    failure = common.BAD_INPUT if job["exit_code"] == common.BAD_INPUT else common.TRIAL_FAILED
    raise typer.Exit({"succeeded": 0, "stopped": INTERRUPTED}.get(job["status"], failure))


def _command(jobs: "Jobs", *words: str) -> str:
    """Return a `rayirl` command line for this cluster, to show to the user."""
    return shlex.join(["rayirl", *words, "--address", redact(jobs.address)])
