"""What is checked before a sweep is resumed. Nothing here writes a file."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.privacy import environment
from rayirl.service.records.record import SweepRecord
from rayirl.service.running import extension, spaces
from rayirl.service.running.plan import MAX_ENVS_PLAYED, watching_checks


@dataclass(frozen=True)
class Resumption:
    record: SweepRecord
    overrides: Sequence[str]
    runtime: Runtime
    """With the secret values that the record lacks."""
    notes: list[str]


def plan_resumption(record: SweepRecord, overrides: Sequence[str], here: bool) -> Resumption:
    """`here` says that the trials run on this machine, which must then be able to make the env."""
    experiment = extension.changed(record, overrides)
    if experiment == record.experiment and not extension.has_work(record):
        return Resumption(record, overrides, experiment.runtime, [])
    runtime, notes = record.withheld.restored(experiment.runtime)
    with environment(runtime.variables()), watching_checks(experiment):
        notes += _check_envs(record, here)
    return Resumption(record, overrides, runtime, notes)


def _check_envs(record: SweepRecord, here: bool) -> list[str]:
    """Refuse an env whose spaces have changed, and return notes on where the envs come from."""

    @cache
    def spaces_of(spec_json: str) -> spaces.Spaces | None:
        with suppress(*(() if here else (InputError, EnvError))):  # The trial checks again.
            return spaces.spaces_of(EnvSpec.parse(json.loads(spec_json)))
        return None

    project = record.folder.parent.parent if isinstance(record.folder, Path) else Path.cwd()
    notes = []
    for each in record.trials.values():
        if (env := each.trial.env) and spaces_of.cache_info().currsize < MAX_ENVS_PLAYED:
            notes += env.notes_on_folder(project)
            if spaces.has_trained(each) and (found := spaces_of(json.dumps(env.model_dump()))):
                spaces.check_spaces(each, found)
    return list(dict.fromkeys(notes))
