"""Checks on a sweep's envs: that they work, and that their spaces still fit the checkpoints."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gymnasium import Space

from rayirl.core.params import Env
from rayirl.envs.actions import Actions
from rayirl.envs.checks import INFO_STEPS, check_env, checked_spec, unseen_info
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Encoding
from rayirl.envs.info import InfoKeys
from rayirl.envs.origins import located
from rayirl.envs.spec import EnvSpec
from rayirl.errors import Damaged, EnvError, InputError
from rayirl.io import storage
from rayirl.service import models
from rayirl.service.containment import watching
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.experiments.secrets import mask, secret_values
from rayirl.service.privacy import environment
from rayirl.service.records.trial_record import TrialRecord

MAX_ENVS_CHECKED = 100
"""How many of a sweep's distinct envs are stepped before it starts. Trials check their own too."""
Spaces = tuple[Space[Any], Space[Any]]
"""An env's observation space and action space."""


@contextmanager
def like_a_trial(experiment: Experiment, runtime: Runtime) -> Iterator[None]:
    """Give envs a trial's variables and time limits, and hide secrets in the errors they cause."""
    with environment(runtime.variables()):
        try:
            with watching(experiment.tune.stall_seconds, experiment.stop.seconds):
                yield
        except InputError as error:
            secrets = secret_values(runtime.env_vars, os.environ)
            if (hidden := mask(error.message, secrets)) != error.message:
                raise InputError(hidden, error.key) from None
            raise


def probe(spec: EnvSpec, overrides: dict[str, Any], step: bool) -> tuple[EnvSpec, Env, list[str]]:
    """Check an env, and its variant with the `overrides` of `evaluation.env_config`.

    Returns the spec to train with, a closed instance for reading its spaces, and notes for the
    user. The env is stepped only if `step` is set.
    """
    spec.check_portable()
    try:
        spec = spec.with_statistics()
        spec, notes = checked_spec(spec) if step else (spec, [])
        env = spec.make()
        env.close()
    except (InputError, EnvError) as error:
        if isinstance(error, InputError) and error.key:
            raise
        raise InputError(str(error), ("env",)) from error
    except Exception as error:
        raise InputError(f"the env raised {located(error)}.", ("env",)) from error
    if overrides:
        try:
            _check_same_spaces(spec.with_config(overrides), env)
            notes += check_env(spec.with_config(overrides)) if step else []
        except (InputError, EnvError) as error:
            message = error.message if isinstance(error, InputError) else str(error)
            raise InputError(message, ("evaluation", "env_config")) from None
    return spec, env, notes


def notes_on_info(env_spec: EnvSpec, keys: InfoKeys) -> list[str]:
    """Return a note for each key that random play does not find. Refuses a misspelt one.

    A key may appear only where random play does not get to, so its absence is no error yet.
    """
    try:
        unseen = unseen_info(env_spec, keys) if keys else {}
    except EnvError as error:
        raise InputError(str(error), ("evaluation", "info")) from None
    for key, hint in unseen.items():
        if hint.startswith("Did you mean"):
            raise InputError(f"the env's info has no '{key}'. {hint}", ("evaluation", "info"))
    return [
        f"The env's info had no '{key}' in {INFO_STEPS:,} random steps. A trial fails if its "
        f"evaluation finds none either. {hint}".strip()
        for key, hint in unseen.items()
    ]


def _check_same_spaces(env_spec: EnvSpec, env: Env) -> None:
    with env_spec.make() as other:
        differ = Encoding.of(other.observation_space) != Encoding.of(env.observation_space)
    if differ or other.action_space != env.action_space:
        raise InputError("this changes the env's spaces, so the trained model would not fit it.")


def spaces_of(env_spec: EnvSpec) -> Spaces:
    with closing(env_spec.with_own_reward().make()) as env:
        return env.observation_space, env.action_space


def record_spaces(trial: TrialRecord, spaces: Spaces) -> None:
    storage.write_json(trial.spaces, _layout(spaces) | {"text": _text(spaces)})


def check_spaces(trial: TrialRecord, spaces: Spaces) -> None:
    """Raise an InputError if the trial's checkpoint does not fit `spaces`."""
    try:
        recorded = storage.read_json(trial.spaces, missing={})
    except Damaged:
        recorded = {}
    was = recorded.get("text")
    if _layout(spaces).items() <= recorded.items() or (not was and _fits_model(trial, spaces)):
        return
    raise InputError(
        f"the env's spaces have changed since trial {trial.id} was trained: now {_text(spaces)}"
        f"{f'; then {was}' if was else ''}. Put the env back as it was, or run the experiment "
        "again with --set name=..."
    )


def _fits_model(trial: TrialRecord, spaces: Spaces) -> bool:
    """Return whether the trial's model, if it has one, accepts `spaces`.

    This is the fallback for a trial whose spaces were not recorded.
    """
    try:
        model = models.read(trial.model)
    except InputError:
        return True
    try:
        model.check_spaces(*spaces)
    except InputError:
        return False
    return True


def _layout(spaces: Spaces) -> dict[str, Any]:
    """Describe what the networks' shapes depend on, which excludes the bounds of observations."""
    parts = {"observations": Encoding.of(spaces[0]), "actions": Actions.of(spaces[1])}
    return {name: part.model_dump(mode="json") for name, part in parts.items()}


def _text(spaces: Spaces) -> str:
    return " and ".join(" ".join(str(space).split())[:200] for space in spaces)


def check_same_spaces(first: Env, other: Env) -> None:
    """Raise an InputError unless a task's env has the spaces of the first task's."""
    for name, read in {"observation_space": Encoding.of, "action_space": Actions.of}.items():
        theirs, own = getattr(first, name), getattr(other, name)
        if read(theirs) != read(own):
            raise InputError(
                f"its {name.replace('_', ' ')} is {own}, and the first task's is {theirs}. One "
                "reward needs the same spaces in every task: vary only the dynamics."
            )
