"""The commands that use a stored model."""

import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option

from rayirl.cli import common, logs, tables
from rayirl.cli.common import AsJson, EnvOverrides, MaxSteps, Model, OtherEnv, Seed, Trust
from rayirl.cli.figures import FIGURE_SUFFIXES
from rayirl.core.model import Player
from rayirl.core.training import EVALUATION_UPDATES, Metrics
from rayirl.core.trial import MAX_EPISODES, Evaluation
from rayirl.envs.info import PREFIX, default_reduction
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError, suggest
from rayirl.service import models, playing

if TYPE_CHECKING:
    from pandas import DataFrame

    from rayirl.agents.model import ReturnModel

COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
SHOWN = ["return_mean", "return_std", "length_mean", "cut_share"]
SHOWN += ["discounted_return", "predicted_return", "cvar", "predicted_cvar", "cvar_level"]
"""The `eval/` metrics that `evaluate` reports."""
OTHER_RISK = (
    "After the first step, it predicts returns under the risk measure that it was trained with. "
    "For predictions under this one, train with this risk and risk_level."
)
"""Why predictions may be off when --risk or --risk-level changes the policy."""


def evaluate(
    reference: Model,
    episodes: Annotated[
        int | None, Option(min=1, max=MAX_EPISODES, help="The episodes to play. By default 100.")
    ] = None,
    seed: Seed = 0,
    env: OtherEnv = None,
    overrides: EnvOverrides = None,
    max_steps: MaxSteps = None,
    risk: Annotated[str | None, Option(help="Act by mean, cvar, wang or mean_variance.")] = None,
    risk_level: float | None = None,
    info: Annotated[
        list[str] | None, Option(metavar="KEY[=HOW]", help="Report this key of the env's info.")
    ] = None,
    dataset: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Estimate its value from this log, with no env."),
    ] = None,
    columns: logs.Columns = None,
    actions: logs.ActionWords = None,
    decimal: logs.Decimal = None,
    time_limit: logs.TimeLimit = None,
    gamma: Annotated[
        float | None,
        Option(min=0, max=1, help="With --dataset: the discount. By default the model's."),
    ] = None,
    cvar_level: Annotated[
        float | None, Option(min=1e-4, max=1, help="With --dataset: the level of the CVaR.")
    ] = None,
    updates: Annotated[
        int | None, Option(min=1, help="With --dataset: the critic's updates. By default 4,000.")
    ] = None,
    figure: Annotated[
        Path | None, Option(metavar="FILE.png", help="With --dataset: draw the returns.")
    ] = None,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Play a model on fresh episodes and check its predictions, or estimate its value from a log.

    Without --env, this imports the env that the model names, and any class that it is built on.

    \b
    rayirl evaluate pole --episodes 20
    rayirl evaluate lake --set env_config.is_slippery=false
    rayirl evaluate pole --dataset logs.csv --cvar-level 0.05
    """
    if dataset:
        of_env = {"--env": env, "--set": overrides, "--max-steps": max_steps, "--info": info}
        _refuse(
            of_env | {"--episodes": episodes}, "plays an env, so it has no effect with --dataset"
        )
        if figure:
            common.check_target("--figure", figure, FIGURE_SUFFIXES, overwrite=True)
        model = _with_risk(models.load_player(reference, trust), reference, risk, risk_level)
        setting = logs.log_setting(dataset, columns, actions, decimal, time_limit)
        updates = updates or EVALUATION_UPDATES
        logs.evaluate_off_policy(
            model, reference, setting, gamma, cvar_level, updates, seed, figure, as_json
        )
        return
    reading = {
        "--column": columns,
        "--actions": actions,
        "--decimal": decimal,
        "--time-limit": time_limit,
    }
    estimating = {
        "--gamma": gamma,
        "--cvar-level": cvar_level,
        "--updates": updates,
        "--figure": figure,
    }
    _refuse(reading | estimating, "has no effect without --dataset")
    count = episodes or Evaluation().episodes
    pairs = (each.partition("=") for each in info or ())
    keys = Evaluation.parse({"info": {k: how or default_reduction(k) for k, _, how in pairs}}).info

    def play() -> tuple[EnvSpec, Metrics, list[str]]:
        model = _with_risk(playing.load_to_play(reference, env, trust), reference, risk, risk_level)
        env_spec = playing.env_for(model.env, env, overrides or ())
        cause = OTHER_RISK if risk or risk_level is not None else ""
        metrics, notes = playing.evaluate(model, env_spec, count, seed, max_steps, cause, keys)
        return env_spec, metrics, env_spec.notes_on_folder(models.project_of(reference)) + notes

    env_spec, metrics, notes = common.with_env(play)
    report: dict[str, Any] = {"model": reference, "env": env_spec.id, "env_config": env_spec.config}
    report |= {"episodes": count} | {name: metrics.get(f"eval/{name}") for name in SHOWN}
    report |= {name[len("eval/") :]: x for name, x in metrics.items() if name.startswith(PREFIX)}
    common.show(report | {"notes": notes} if as_json else tables.facts(report))
    for note in notes:
        tables.say(f"Note: {note}")


def _refuse(options: dict[str, Any], reason: str) -> None:
    """Raise an InputError if any of these options was given."""
    for name, value in options.items():
        if value not in (None, []):
            raise InputError(f"{name} {reason}. Leave it out.")


def _with_risk(model: Player, reference: str, risk: str | None, level: float | None) -> Player:
    """Return the model as it acts under --risk and --risk-level."""
    if not risk and level is None:
        return model
    if not model.can("predict_returns"):
        raise InputError(f"'{reference}' predicts no returns, so it takes no risk measure.")
    predictor = cast("ReturnModel", model)
    return predictor.with_risk(risk or predictor.params.risk, level)


def policies(
    reference: Model,
    where: Annotated[list[str] | None, Option(metavar="TEST", help="Such as 'cvar>=400'.")] = None,
    sort: Annotated[str | None, Option(metavar="COLUMN", help="By default return_mean.")] = None,
    ascending: Annotated[bool, Option("--ascending", help="Smallest first, not largest.")] = False,
    limit: Annotated[int | None, Option(min=1, help="At most this many; a table shows 20.")] = None,
    set_policy: Annotated[bool, Option("--set-policy", help="Show each state's actions.")] = False,
    as_json: AsJson = False,
) -> None:
    """List, sort and filter the policies of a CAMEO set.

    \b
    rayirl policies ways --where 'cvar>=400' --sort mean_obs_0
    """
    model = models.load(reference)
    if not model.can("list_policies"):
        raise InputError(f"'{reference}' is not a policy set. Name a `cameo` model, with no #ID.")
    if set_policy:
        if where or sort or ascending:
            raise InputError("--set-policy lists states: leave out --where, --sort, --ascending.")
        if len(model) and not model.set_policy:
            raise InputError("a set-policy needs an env with discrete states and actions.")
        key, rows = "set_policy", [{"state": s, "actions": a} for s, a in model.set_policy.items()]
    else:
        key, rows = "policies", _select(model.table, where or (), sort or "return_mean", ascending)
    if as_json:
        common.show({key: rows[:limit]})
    elif rows:
        common.show(tables.records(rows, limit or (None if set_policy else 20)))
    else:
        size = len(model)
        tables.say(f"None of the set's {size} policies match." if size else "The set is empty.")


def _select(table: "DataFrame", tests: Sequence[str], sort: str, ascending: bool) -> list[Any]:
    """Return the rows that pass every test, such as "cvar>=400", as dicts sorted by a column."""
    for test in tests:
        try:
            name, sign, number = re.split(f"({'|'.join(COMPARISONS)})", test)
            limit = float(number)
        except ValueError:
            raise InputError(f"--where takes a test such as 'cvar>=400'; got '{test}'.") from None
        table = table[COMPARISONS[sign](table[_numeric_column(table, name.strip())], limit)]
    table = table.sort_values(_numeric_column(table, sort), ascending=ascending, kind="stable")
    return table.to_dict("records")


def _numeric_column(table: "DataFrame", name: str) -> str:
    numeric = list(table.select_dtypes("number").columns)
    if name not in numeric and (name := re.sub("^(eval/)?info/", "", name)) not in numeric:
        raise InputError(f"no numeric column '{name}'. {suggest(name, numeric)}")
    return name
