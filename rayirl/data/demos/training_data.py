"""An experiment's demonstrations, fitted to its env and ready to be copied into its sweep."""

from functools import partial
from pathlib import Path

from rayirl.core.inputs import TrainingData
from rayirl.core.params import AlgorithmParams, Env
from rayirl.data.demos.fitting import EnvSpaces, fit_to_env
from rayirl.data.demos.source import DemoSource
from rayirl.data.demos.table_files import write_table


def read(given: object, params: AlgorithmParams, env: Env | None, folder: Path) -> TrainingData:
    """Read the `demos` setting of an experiment, and check it against the env, if there is one.

    With no env there is no time limit by which to interpret a single `done` flag. It is then read
    as truncation, unless that would drop steps that have no next observation.
    """
    demos = DemoSource.of(given).read(folder)
    if env:
        demos = fit_to_env(demos, EnvSpaces.of(env))
    else:
        demos = demos.without_time_limit().with_time_limit(1)
    write = partial(write_table, demos, with_notes=True)
    return TrainingData(demos, demos.columns(), "demos-{}.parquet", write, demos.notes)
