"""The commands that use a stored model."""

from typing import Annotated

from typer import Option

from rayirl.cli import tables
from rayirl.cli.common import (
    AsJson,
    EnvOverrides,
    Episodes,
    MaxSteps,
    Model,
    OtherEnv,
    Seed,
    show,
    with_env,
)
from rayirl.cli.policies import chosen_rows
from rayirl.core.training import Metrics
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.service import models, playing

SHOWN = ["return_mean", "return_std", "length_mean", "cut_share"]
SHOWN += ["discounted_return", "predicted_return", "cvar", "predicted_cvar", "cvar_level"]
OTHER_RISK = (
    "After the first step it predicts the policy that it was trained as. For predictions of "
    "this one, train with this risk and risk_level."
)


def evaluate(
    reference: Model,
    episodes: Episodes = 100,
    seed: Seed = 0,
    env: OtherEnv = None,
    overrides: EnvOverrides = None,
    max_steps: MaxSteps = None,
    risk: Annotated[str | None, Option(help="Act by mean, cvar, wang or mean_variance.")] = None,
    risk_level: float | None = None,
    as_json: AsJson = False,
) -> None:
    """Play a model on fresh episodes, and check its predictions against them.

    This imports the env that the model names.

    \b
    rayirl evaluate pole --episodes 20
    rayirl evaluate lake --set env_config.is_slippery=false
    """

    def play() -> tuple[EnvSpec, Metrics, list[str]]:
        model = models.load_player(reference)
        if changes_risk := bool(risk) or risk_level is not None:
            if not model.can("predict_returns"):
                raise InputError(f"'{reference}' predicts no returns, so it cannot weigh risks.")
            model = model.with_risk(risk or model.params.risk, risk_level)
        env_spec = playing.env_for(model.env, env, overrides or ())
        cause = OTHER_RISK if changes_risk else ""
        metrics, notes = playing.evaluate(model, env_spec, episodes, seed, max_steps, cause)
        return env_spec, metrics, env_spec.notes_on_folder(models.project_of(reference)) + notes

    env_spec, metrics, notes = with_env(play)
    played = {
        "model": reference,
        "env": env_spec.id,
        "env_config": env_spec.config,
        "episodes": episodes,
    }
    report = played | {name: metrics.get(f"eval/{name}") for name in SHOWN}
    show(report | {"notes": notes} if as_json else tables.facts(report))
    for note in notes:
        tables.say(f"Note: {note}")


def policies(
    reference: Model,
    where: Annotated[
        list[str] | None, Option(metavar="TEST", help="Keep rows such as 'cvar>=400'.")
    ] = None,
    sort: Annotated[
        str | None, Option(metavar="COLUMN", help="Largest first; by default return_mean.")
    ] = None,
    ascending: Annotated[bool, Option("--ascending", help="Smallest first.")] = False,
    limit: Annotated[int | None, Option(min=1, help="At most this many; a table shows 20.")] = None,
    set_policy: Annotated[
        bool, Option("--set-policy", help="Show the actions taken in each state.")
    ] = False,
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
            raise InputError(
                "--set-policy lists states, so leave out --where, --sort and --ascending."
            )
        if len(model) and not model.set_policy:
            raise InputError("a set-policy needs an env with discrete states and actions.")
        key, rows = "set_policy", [{"state": s, "actions": a} for s, a in model.set_policy.items()]
    else:
        column = sort or "return_mean"
        key, rows = "policies", chosen_rows(model.table, where or (), column, ascending)
    if as_json:
        show({key: rows[:limit]})
    elif rows:
        show(tables.records(rows, limit or (None if set_policy else 20)))
    else:
        tables.say(
            f"None of the set's {len(model)} policies match." if len(model) else "The set is empty."
        )
