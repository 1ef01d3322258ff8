"""The commands. Each is a few calls to the service, and a table."""

import atexit
import gc
import shlex
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import rayirl
from rayirl.cli import clusters, common, demos, explain, playing, shipping, tables
from rayirl.cli.c2m import c2m
from rayirl.cli.common import AsJson, Detach, File, Overrides, Overwrite, Sweep, conclude, show
from rayirl.cli.report import report
from rayirl.core.catalogue import ALGORITHMS
from rayirl.errors import EnvError, Halted, InputError, redact
from rayirl.io.fs import parse_path
from rayirl.service import sweep
from rayirl.service.clusters.cluster import is_jobs_address
from rayirl.service.experiments import placement, starter
from rayirl.service.experiments.schema import experiment_schema
from rayirl.service.experiments.source import Source
from rayirl.service.mirroring import tracking, ui
from rayirl.service.records.record import SweepRecord, home, sweep_folder, sweep_folders
from rayirl.service.records.results import SweepResult
from rayirl.service.running.driver import Driver
from rayirl.service.running.plan import make_plan
from rayirl.service.running.resumption import plan_resumption
from rayirl.utils import interrupts

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(demos.app, name="demos")
app.add_typer(clusters.app, name="jobs")

_NAMES = list(ALGORITHMS)
Algorithm = Annotated[
    str, Argument(metavar="[ALGORITHM]", help=", ".join(_NAMES), autocompletion=lambda: _NAMES)
]


def _show_version(asked: bool) -> None:
    if asked:
        print(rayirl.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Distributional RL experiments on Ray, mirrored to MLflow.

    Sweeps live under RAYIRL_HOME (default ./rayirl-runs). To start:

    \b
    rayirl init flow_dqn pole.yaml
    rayirl run pole.yaml
    rayirl report pole
    rayirl ui
    """


@app.command()
def init(
    algorithm: Algorithm = "flow_dqn",
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: ALGORITHM.yaml")] = None,
    sample_env: Annotated[bool, Option("--sample-env", help="Also write an env to edit.")] = False,
) -> None:
    """Write a commented experiment file.

    \b
    rayirl init cameo
    rayirl init flow_dqn shop.yaml --sample-env
    """
    first, *others = starter.write(algorithm, file or Path(f"{algorithm}.yaml"), sample_env)
    tables.say(f"Wrote {first}, with {', '.join(each.name for each in others)}.")
    tables.say(f"Next: rayirl run {shlex.quote(str(first))}")


@app.command()
def run(
    file: File,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Drive this cluster, from one of its nodes.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run an experiment's trials, on this machine by default.

    \b
    rayirl run pole.yaml
    rayirl run pole.yaml --set name=slow --set params.lr=1e-4
    """
    planner = partial(sweep.check, file, overrides or (), overwrite=overwrite, here=not address)
    plan = common.with_env(planner)
    conclude(partial(Driver(address).run, plan, overwrite), plan.folder, show if as_json else None)


@app.command()
def resume(
    name: Sweep,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Add seeds, or raise the stop.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="URL", help="http://HOST:8265 for a job, or as for `run`.")
    ] = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Continue a sweep's unfinished trials from their checkpoints.

    \b
    rayirl resume pole
    rayirl resume pole --set 'seeds=[0,1,2]' --set stop.env_steps=1e5
    """
    record = SweepRecord.find(name)
    if address and is_jobs_address(address):
        clusters.resume_as_job(record, address, overrides or [], detach, as_json)
    elif detach:
        raise InputError("only a job can detach. Give --address http://HOST:8265.")
    else:
        plan = common.with_env(lambda: plan_resumption(record, overrides or (), here=not address))
        conclude(partial(Driver(address).resume, plan), record.folder, show if as_json else None)


app.command()(report)
app.command()(c2m)
app.command()(clusters.submit)
app.command(hidden=True)(clusters.drive)


@app.command()
def fetch(name: Sweep, overwrite: Overwrite = False, as_json: AsJson = False) -> None:
    """Copy a sweep from other storage into RAYIRL_HOME.

    \b
    rayirl fetch s3://runs/pole
    """
    record = sweep.fetch(SweepRecord.find(name), overwrite)
    result = SweepResult.read(record)
    show(result.to_dict() if as_json else tables.summary(result))
    tables.say(f"It is in {record.folder}. For `rayirl ui`: rayirl sync {shlex.quote(record.name)}")


@app.command()
def check(
    file: File,
    overrides: Overrides = None,
    cluster: Annotated[bool, Option("--cluster", help="Trials need not fit this machine.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check an experiment and list its trials, without running them.

    \b
    rayirl check pole.yaml --set algorithm=c51
    """
    source = Source.of(file, overrides or ())
    plan = common.with_env(lambda: make_plan(source))
    if not cluster:
        with source.locating():
            placement.check_this_machine(plan.experiment, plan.memory)
    trials = [trial.describe() for trial in plan.trials]
    show({"name": plan.experiment.name, "trials": trials} if as_json else tables.planned(plan))
    if isinstance(plan.folder, Path) and sweep_folder(plan.folder):
        plan.notes.append("The name is in use: run it with --set name=... or --overwrite.")
    tables.say("\n".join([*plan.notes, f"{file} is valid: {tables.count(len(trials), 'trial')}."]))


@app.command("list")
def list_(
    name: Annotated[
        str | None, Argument(metavar="[SWEEP]", help="A sweep, or a storage to list the sweeps of.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the sweeps, or the trials of one.

    \b
    rayirl list
    rayirl list pole --json
    """
    root = parse_path(name) if name else home()
    folders = [] if name and sweep_folder(name) else sweep_folders(root)
    if name and not folders:
        result = SweepResult.read(SweepRecord.find(name))
        show(result.to_dict() if as_json else tables.trials(result))
        for note in result.notes:
            tables.say(f"Note: {note}")
        return
    overviews = []
    for folder in folders:
        try:
            overviews.append(tables.overview(SweepRecord(folder)))
        except InputError as error:
            tables.say(f"Left out '{folder.name}': {error}")
    overviews.sort(key=lambda each: each["created"])
    if overviews or as_json:
        show({"sweeps": overviews} if as_json else tables.sweeps(overviews))
    else:
        tables.say(f"There are no sweeps in {home()}. Start one with: rayirl run FILE")


app.command()(playing.evaluate)
app.command()(explain.explain)
app.command()(playing.policies)
app.command()(shipping.watch)
app.command()(shipping.export)


@app.command()
def sync(
    name: Sweep,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Set the store in RAYIRL_HOME aside, and fill a new one.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Copy into MLflow whatever it lacks of a sweep.

    \b
    MLFLOW_TRACKING_URI=http://HOST:5000 rayirl sync pole
    """
    record = SweepRecord.find(name)
    with common.working():
        for note in sweep.rebuild_store() if rebuild else ():
            tables.say(note)
        sweep.sync(record)
    if as_json:
        show(SweepResult.read(record).to_dict())
    tables.say(f"MLflow at {redact(tracking.tracking_uri())} has all of '{record.name}'.")


@app.command()
def delete(
    name: Sweep,
    yes: Annotated[bool, Option("--yes", help="Delete it. Otherwise, say what would go.")] = False,
) -> None:
    """Remove a sweep, and move its runs to MLflow's bin. Registered models stay.

    \b
    rayirl delete pole
    rayirl delete pole --yes
    """
    record = SweepRecord.find(name)
    with common.working():
        runs = sweep.plan_deletion(record)
        if yes:
            sweep.delete(record, runs)
    removed, moved = ("Removed", "Moved") if yes else ("Would remove", "Would move")
    trials, store = tables.count(len(record.trials), "trial"), redact(tracking.tracking_uri())
    print(f"{removed} {record.folder}, with the models and checkpoints of {trials}.")
    print(f"{moved} {tables.count(len(runs.unregistered), 'run')} to the bin of MLflow at {store}.")
    for uri, run_id in runs.registered.items():
        print(f"{uri} is registered, so its run {run_id} stays.")
    if not yes:
        raise InputError("nothing was deleted. To go ahead, add --yes.")


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files.

    \b
    rayirl schema > rayirl.schema.json
    """
    show(experiment_schema())


@app.command("ui")
def ui_(port: Annotated[int, Option(min=0, max=65535)] = 5000) -> None:
    """Serve the MLflow UI on 127.0.0.1.

    \b
    rayirl ui --port 5001
    """
    with suppress(KeyboardInterrupt):
        ui.serve(port, tables.say)


def _skip_final_collection() -> None:
    """Freeze the garbage collector, unless Triton is loaded, which would report that as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Run the `rayirl` command, and turn our own errors into a message and an exit status.

    Garbage collection is made rare, and skipped at exit: scanning the objects that importing Ray
    and MLflow creates takes seconds.
    """
    gc.set_threshold(50_000)
    atexit.register(_skip_final_collection)
    try:
        with interrupts.raising(), common.tolerating_write_errors(), common.warnings_as_notes():
            app(arguments, prog_name="rayirl")
    except (InputError, EnvError, Halted) as error:
        with common.tolerating_write_errors():
            tables.say(f"Error: {error}")
        sys.exit(common.TRIAL_FAILED if isinstance(error, Halted) else common.BAD_INPUT)
