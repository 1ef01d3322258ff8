"""Whether an env still has the spaces with which a trial was trained."""

from typing import Any

from rayirl.envs.actions import Actions
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.errors import Damaged, InputError
from rayirl.io import fs, storage
from rayirl.service import models
from rayirl.service.records.trial_record import TrialRecord

Spaces = tuple[Any, Any]
"""An env's observation space and action space."""


def spaces_of(env_spec: EnvSpec) -> Spaces:
    with closing(env_spec.with_own_reward().make()) as env:
        return env.observation_space, env.action_space


def record_spaces(trial: TrialRecord, spaces: Spaces) -> None:
    storage.write_json(trial.spaces, _layout(spaces) | {"text": _text(spaces)})


def has_trained(trial: TrialRecord) -> bool:
    return bool(fs.children(trial.checkpoints) or fs.children(trial.model))


def check_spaces(trial: TrialRecord, spaces: Spaces) -> None:
    """Raise an InputError if the trial's checkpoint does not fit `spaces`."""
    try:
        recorded = storage.read_json(trial.spaces, missing={})
    except Damaged:
        recorded = {}
    if _layout(spaces).items() <= recorded.items() or (
        "text" not in recorded and _fits_model(trial, spaces)
    ):
        return
    raise InputError(
        f"the env's spaces have changed since trial {trial.id} was trained: now {_text(spaces)}"
        f"{f'; then {was}' if (was := recorded.get('text')) else ''}. Put the env back as it was, "
        "or run the experiment again with --set name=..."
    )


def _fits_model(trial: TrialRecord, spaces: Spaces) -> bool:
    """Where the spaces are not on record, a finished trial's model knows them."""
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
    """What the networks depend on. The bounds of observations are not part of it."""
    observations, actions = Encoding.of(spaces[0]), Actions.of(spaces[1])
    return {
        "observations": observations.model_dump(mode="json"),
        "actions": actions.model_dump(mode="json"),
    }


def _text(spaces: Spaces) -> str:
    return " and ".join(" ".join(str(space).split())[:200] for space in spaces)
