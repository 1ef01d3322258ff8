"""The options that say how to read a log, and the evaluation of a model on one."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rayirl.cli import common, tables
from rayirl.cli.figures import save_figure
from rayirl.core.model import Player
from rayirl.errors import InputError

Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=NAME", help="A role's columns, such as obs=temp,flow."),
]
ActionWords = Annotated[
    str | None,
    Option(
        metavar="WORD,...",
        help="The actions' words in the env's order, as left,right; or discrete or continuous.",
    ),
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="A CSV's decimal mark, if it cannot be inferred.")
]
TimeLimit = Annotated[
    int | None, Option(min=1, help="The recording's time limit, to interpret a single done flag.")
]


def log_setting(
    paths: list[str],
    columns: list[str] | None,
    actions: str | None,
    decimal: str | None,
    time_limit: int | None,
) -> dict[str, Any]:
    """Return the options as the `demos` or `dataset` setting of an experiment."""
    from rayirl.data.demos.columns import ACTION_KINDS

    names: dict[str, list[str] | None] = {}
    for assignment in columns or ():
        role, equals, listed = map(str.strip, assignment.partition("="))
        if listed:
            names[role] = [*(names.get(role) or ()), *listed.split(",")]
        elif equals and role in ("step", "time", "action"):
            names[role] = None
        else:
            raise InputError(f"--column takes ROLE=NAME, such as action=valve; got '{assignment}'.")
    words = actions if actions is None or actions in ACTION_KINDS else actions.split(",")
    settings = {"actions": words, "decimal": decimal, "time_limit": time_limit}
    return {"path": paths, "columns": names} | settings


def evaluate_off_policy(
    model: Player,
    reference: str,
    setting: dict[str, Any],
    gamma: float | None,
    cvar_level: float | None,
    updates: int,
    seed: int,
    figure: Path | None,
    as_json: bool,
) -> None:
    """Print a model's off-policy value on a log, and draw it if a `figure` is named."""
    from rayirl.data.demos.source import DatasetSource
    from rayirl.evaluation import figures
    from rayirl.evaluation.logged import evaluate_on_log

    evaluation, notes = evaluate_on_log(model, DatasetSource.of(setting), gamma, updates, seed)
    metrics = evaluation.metrics(cvar_level or model.cvar_level)
    report: dict[str, Any] = {
        "model": reference,
        "episodes": len(evaluation.starts),
        "gamma": evaluation.gamma,
    }
    report |= {name.removeprefix("ope/"): value for name, value in metrics.items()}
    if figure:
        drawn = figures.off_policy(evaluation, metrics, f"{reference}, gamma {evaluation.gamma:g}")
        save_figure(drawn, figure)
    common.show(report | {"notes": notes} if as_json else tables.facts(report))
    for note in notes:
        tables.say(f"Note: {note}")
