"""The commands. Each is a few calls to the service, and a table."""

import signal
import sys
from typing import Annotated

import typer
from typer import Argument, Option

import rayirl
from rayirl.cli import demos, tables
from rayirl.cli.common import (
    AsJson,
    EnvOverrides,
    Episodes,
    File,
    MaxSteps,
    Model,
    OtherEnv,
    Overrides,
    Overwrite,
    Seed,
    Sweep,
    show,
    working,
)
from rayirl.cli.policies import chosen_rows
from rayirl.errors import InputError
from rayirl.service import models, sweep, tracking, ui
from rayirl.service.plan import make_plan
from rayirl.service.record import SweepRecord, home, sweep_folder, sweep_folders
from rayirl.service.results import SweepResult
from rayirl.service.source import Source

TRIAL_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(demos.app, name="demos")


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

    Sweeps live under RAYIRL_HOME (default ./rayirl-runs). Start with: rayirl run FILE
    """


@app.command()
def run(
    file: File, overrides: Overrides = None, overwrite: Overwrite = False, as_json: AsJson = False
) -> None:
    """Run an experiment's trials on this machine."""
    with working():
        plan = sweep.check(file, overrides or (), overwrite=overwrite)
        try:
            result = sweep.execute(plan, overwrite=overwrite)
        except KeyboardInterrupt:
            result = SweepResult.read(SweepRecord.find(plan.folder))
    show(result.to_dict() if as_json else tables.summary(result))
    tables.say(tables.closing_words(result))
    raise typer.Exit({"failed": TRIAL_FAILED, "interrupted": INTERRUPTED}.get(result.status, 0))


@app.command()
def check(file: File, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Check an experiment and list its trials, without running them."""
    with working():
        plan = make_plan(Source.of(file, overrides or ()))
    trials = [trial.describe() for trial in plan.trials]
    show({"name": plan.experiment.name, "trials": trials} if as_json else tables.planned(plan))
    if sweep_folder(plan.folder):
        plan.notes.append("The name is in use: run it with --set name=... or --overwrite.")
    tables.say("\n".join([*plan.notes, f"{file} is valid: {tables.count(len(trials), 'trial')}."]))


@app.command("list")
def list_(
    name: Annotated[
        str | None, Argument(metavar="[SWEEP]", help="Show this sweep's trials.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the sweeps, or the trials of one."""
    if name:
        result = SweepResult.read(SweepRecord.find(name))
        show(result.to_dict() if as_json else tables.trials(result))
        return
    overviews = []
    for folder in sweep_folders(home()):
        try:
            overviews.append(tables.overview(SweepRecord(folder)))
        except InputError as error:
            tables.say(f"Left out: {error}")
    overviews.sort(key=lambda each: each["created"])
    if overviews or as_json:
        show({"sweeps": overviews} if as_json else tables.sweeps(overviews))
    else:
        tables.say(f"There are no sweeps in {home()}. Start one with: rayirl run FILE")


@app.command()
def evaluate(
    reference: Model,
    episodes: Episodes = 100,
    seed: Seed = 0,
    env: OtherEnv = None,
    overrides: EnvOverrides = None,
    max_steps: MaxSteps = None,
    as_json: AsJson = False,
) -> None:
    """Play a model on fresh episodes. This imports the env that the model names."""
    with working():
        model = models.load(reference)
        recipe = models.env_for(model.env, env, overrides or ())
        metrics = models.evaluate(model, recipe, episodes, seed, max_steps)
    played = {
        "model": reference,
        "env": recipe.id,
        "env_config": recipe.config,
        "episodes": episodes,
    }
    report = played | {name.removeprefix("eval/"): value for name, value in metrics.items()}
    show(report if as_json else tables.facts(report))


@app.command()
def policies(
    reference: Model,
    where: Annotated[
        list[str] | None, Option(metavar="TEST", help="Keep rows such as 'cvar>=400'.")
    ] = None,
    sort: Annotated[str, Option(metavar="COLUMN", help="Largest first.")] = "return_mean",
    ascending: Annotated[bool, Option("--ascending", help="Smallest first.")] = False,
    limit: Annotated[int | None, Option(min=1, help="At most this many; a table shows 20.")] = None,
    set_policy: Annotated[
        bool, Option("--set-policy", help="Show the actions taken in each state.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List, sort and filter the policies of a CAMEO set."""
    model = models.load(reference)
    if not hasattr(model, "table"):
        raise InputError(f"'{reference}' is no set. Name a `cameo` model, with no #ID.")
    if set_policy:
        if len(model) and not model.set_policy:
            raise InputError("a set-policy needs an env with discrete states and actions.")
        key, rows = "set_policy", [{"state": s, "actions": a} for s, a in model.set_policy.items()]
    else:
        key, rows = "policies", chosen_rows(model.table, where or (), sort, ascending)
    if as_json:
        show({key: rows[:limit]})
    elif rows:
        show(tables.records(rows, limit or (None if set_policy else 20)))
    else:
        tables.say(
            f"None of the set's {len(model)} policies match." if len(model) else "The set is empty."
        )


@app.command()
def sync(name: Sweep, as_json: AsJson = False) -> None:
    """Copy into MLflow whatever it lacks of a sweep."""
    record = SweepRecord.find(name)
    with working():
        sweep.sync(record)
    if as_json:
        show(SweepResult.read(record).to_dict())
    tables.say(f"MLflow at {tracking.redact(tracking.tracking_uri())} has all of '{record.name}'.")


@app.command("ui")
def ui_(port: Annotated[int, Option(min=0, max=65535)] = 5000) -> None:
    """Serve the MLflow UI on this machine alone."""
    try:
        ui.serve(port, tables.say)
    except KeyboardInterrupt:
        return


def main() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if ending == signal.SIGINT or signal.getsignal(ending) != signal.SIG_IGN:  # nohup
            signal.signal(ending, signal.default_int_handler)
    try:
        app(prog_name="rayirl")
    except InputError as error:
        tables.say(f"Error: {error}")
        sys.exit(BAD_INPUT)
