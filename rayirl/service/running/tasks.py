"""The settings of an experiment's `tasks`, and where in its file their errors lie."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rayirl.errors import InputError
from rayirl.service.experiments.experiment import Experiment


def task_settings(experiment: Experiment, settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a trial's `settings` once for each task, with that task's env and demonstrations."""
    return [
        settings
        | {"env": task.env or settings["env"], "demos": task.demos}
        | {"env_config": settings["env_config"] | task.env_config}
        for task in experiment.tasks or ()
    ]


@contextmanager
def locating_in_task(experiment: Experiment, number: int) -> Iterator[None]:
    """Put an error's key under `tasks.NUMBER`, if that task set what is wrong."""
    try:
        yield
    except InputError as error:
        tasks, key = experiment.tasks, error.key
        if tasks and (not key or key[0] in tasks[number].model_dump(exclude_defaults=True)):
            raise InputError(error.message, ("tasks", number, *key)) from None
        raise
