"""The commands under `rayirl demos`.

The readers are imported inside the commands, so that the other commands start quickly.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rayirl.cli import tables
from rayirl.cli.common import (
    AsJson,
    EnvOverrides,
    Episodes,
    MaxSteps,
    Model,
    OtherEnv,
    Seed,
    Trust,
    check_target,
    show,
    with_env,
)
from rayirl.cli.logs import ActionWords, Columns, Decimal, TimeLimit, log_setting
from rayirl.envs.noise import Noise
from rayirl.errors import InputError
from rayirl.service import models, playing
from rayirl.service.containment import watching

if TYPE_CHECKING:
    from rayirl.data.demos.demonstrations import Demonstrations

app = typer.Typer(no_args_is_help=True, help="Record, inspect and convert demonstrations.")

Paths = Annotated[
    list[str], Argument(metavar="PATH...", help="Files, a folder, or a pattern such as logs/*.csv.")
]
Out = Annotated[Path, Option("--out", "--output", "-o", help="A .parquet or .csv file.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
DEFAULT_OUT = Path("demos.parquet")
SUFFIXES = (".parquet", ".csv")


@app.command()
def record(
    reference: Model,
    out: Out = DEFAULT_OUT,
    episodes: Episodes = 10,
    seed: Seed = 0,
    env: OtherEnv = None,
    overrides: EnvOverrides = None,
    max_steps: MaxSteps = None,
    epsilon: Annotated[float, Option(min=0, max=1, help="The probability of a random action.")] = 0,
    noise: Annotated[
        float, Option(min=0, max=10, help="For a Box: Gaussian noise, relative to half its range.")
    ] = 0,
    trust: Trust = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Play a model and save its episodes. The policies of a CAMEO set take turns."""
    check_target("--out", out, SUFFIXES, overwrite)

    def play() -> "Demonstrations":
        model = playing.load_to_play(reference, env, trust)
        env_spec = playing.env_for(model.env, env, overrides or ())
        for note in env_spec.notes_on_folder(models.project_of(reference)):
            tables.say(f"Note: {note}")
        return playing.record(model, env_spec, episodes, seed, max_steps, Noise(epsilon, noise))

    _write(with_env(play), out, as_json)


@app.command()
def inspect(
    paths: Paths,
    columns: Columns = None,
    actions: ActionWords = None,
    decimal: Decimal = None,
    time_limit: TimeLimit = None,
    as_json: AsJson = False,
) -> None:
    """Check demonstrations of any format, and print a summary."""
    _report(_read(paths, columns, actions, decimal, time_limit).without_time_limit(), {}, as_json)


@app.command()
def convert(
    paths: Paths,
    out: Out = DEFAULT_OUT,
    columns: Columns = None,
    actions: ActionWords = None,
    decimal: Decimal = None,
    env: Annotated[
        str | None, Option(help="Check them against this env, and take its time limit.")
    ] = None,
    overrides: EnvOverrides = None,
    time_limit: TimeLimit = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write demonstrations of any format as the flat table."""
    from rayirl.data.demos.fitting import EnvSpaces, fit_to_env

    check_target("--out", out, SUFFIXES, overwrite)
    if overrides and not env:
        raise InputError("--set changes an env, so name one with --env.")

    def facts() -> EnvSpaces:
        with watching(), playing.env_for(None, env, overrides or ()).make() as made:
            return EnvSpaces.of(made)

    env_facts = with_env(facts) if env else None
    demos = _read(paths, columns, actions, decimal, time_limit)
    if env_facts:
        demos = fit_to_env(demos, env_facts)
    demos = demos.without_time_limit()
    if not demos.ends_known:
        raise InputError(
            f"{demos.origin} marks time-outs and terminal states alike. To tell them apart, give "
            "--env ID or --time-limit STEPS."
        )
    _write(demos, out, as_json)


def _read(
    paths: list[str],
    columns: list[str] | None,
    actions: str | None,
    decimal: str | None,
    time_limit: int | None,
) -> "Demonstrations":
    from rayirl.data.demos.source import read_demos

    return read_demos(log_setting(paths, columns, actions, decimal, time_limit))


def _write(demos: "Demonstrations", out: Path, as_json: bool) -> None:
    from rayirl.data.demos.table_files import write_table

    write_table(demos, out)
    _report(demos, {"path": str(out)}, as_json)


def _report(demos: "Demonstrations", extra: dict[str, str], as_json: bool) -> None:
    """Print the `extra` fields, the summary of `demos` and their notes."""
    report = extra | demos.summary()
    known = {name: value for name, value in report.items() if value is not None}
    show(report | {"notes": list(demos.notes)} if as_json else tables.facts(known))
    for note in demos.notes:
        tables.say(f"Note: {note}")
