"""The checks before a sweep is resumed. Nothing here writes a file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.records.record import SweepRecord
from rayirl.service.running import env_checks, extension


@dataclass(frozen=True)
class Resumption:
    record: SweepRecord
    overrides: Sequence[str]
    runtime: Runtime
    """The sweep's runtime, with the secret values that the record omits."""
    notes: list[str]


def plan_resumption(record: SweepRecord, overrides: Sequence[str], here: bool) -> Resumption:
    """Check that the sweep can be resumed with `overrides`, and restore its secret variables.

    `here` says that the trials run on this machine, which must then be able to make the env.
    """
    experiment = extension.changed(record, overrides)
    if not extension.has_work(record, experiment):
        return Resumption(record, overrides, experiment.runtime, [])
    runtime, notes = record.withheld.restored(experiment.runtime)
    with env_checks.like_a_trial(experiment, runtime):
        notes += _check_envs(record, here)
    return Resumption(record, overrides, runtime, notes)


def _check_envs(record: SweepRecord, here: bool) -> list[str]:
    """Refuse an env whose spaces have changed, and return notes on where the envs come from."""

    @cache
    def spaces_of(spec_json: str) -> env_checks.Spaces | None:
        try:
            return env_checks.spaces_of(EnvSpec.parse(json.loads(spec_json)))
        except (InputError, EnvError):
            if here:
                raise
            return None  # The cluster may be able to make it, and each trial checks it there.

    project = record.folder.parent.parent if isinstance(record.folder, Path) else Path.cwd()
    notes = []
    for each in record.trials.values():
        env = each.trial.env
        if env and spaces_of.cache_info().currsize < env_checks.MAX_ENVS_CHECKED:
            notes += env.notes_on_folder(project)
            if each.has_trained() and (found := spaces_of(json.dumps(env.model_dump()))):
                env_checks.check_spaces(each, found)
    return list(dict.fromkeys(notes))
