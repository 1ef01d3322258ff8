"""Writes one configuration of a sweep as an experiment file of its own, with fresh seeds."""

import os
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from rayirl.core.expert import is_function
from rayirl.core.trial import Trial
from rayirl.envs.info import PREFIX as INFO_PREFIX
from rayirl.io import fs
from rayirl.service.records.record import SweepRecord, write_yaml

MIN_SEEDS, SEED_GAP = 5, 1000
"""Fresh seeds start at the next multiple of the gap, leaving room for `resume` to add some."""


def write(records: Sequence[SweepRecord], config_id: str, metric: str, mode: str, to: Path) -> None:
    """Write the experiment file `to`, and copy the data and the models that it names beside it."""
    record = next(each for each in records if _trials_of(each, config_id))
    trial, old = _trials_of(record, config_id)[0], record.experiment.to_record()
    used = [seed for each in records for seed in each.experiment.seeds]
    first = (max(used) // SEED_GAP + 1) * SEED_GAP % (2**31 - 100 * SEED_GAP)
    can_rank = metric in trial.spec.scores or metric.startswith(INFO_PREFIX)
    experiment: dict[str, Any] = {
        "name": f"{record.name.encode()[:90].decode(errors='ignore')}-best",
        **_env_keys(_trials_of(record, config_id)),
        "algorithm": trial.algorithm,
        "params": {key: trial.params[key] for key in record.experiment.params_for(trial.algorithm)},
        "dataset": trial.dataset and _dataset(trial),
        "reward_from": trial.env and trial.env.reward and trial.env.reward[0],
        "init_from": trial.init_from,
        "expert": trial.expert,
        "seeds": list(range(first, first + max(len(record.experiment.seeds), MIN_SEEDS))),
        "stop": old["stop"],
        "evaluation": old["evaluation"],
        "tune": ({"metric": metric, "mode": mode} if can_rank else {})
        | record.experiment.tune.model_dump(include={"stall_seconds"}, exclude_none=True),
        "resources": _resources(trial),
        "runtime": old["runtime"]
        | _modules(trial.located(record.folder), old["runtime"].get("py_modules", [])),
        "storage": old.get("storage") and str(record.folder.parent),
    }
    if trial.demos and (data := trial.spec.data):
        reduce(getitem, data.key[:-1], experiment)[data.key[-1]] = trial.demos
    if trial.tasks:
        experiment |= {"demos": None, "env_config": {}, "tasks": _tasks(trial)}
    copied = [trial.demos, trial.dataset, experiment["reward_from"], trial.init_from]
    copied.append(None if is_function(trial.expert) else trial.expert)
    for path in filter(None, {*copied, *(task.demos for task in trial.tasks)}):
        fs.copy(record.folder / path, to.parent / path)
    write_yaml(to, {key: value for key, value in experiment.items() if value})


def _tasks(trial: Trial) -> list[dict[str, Any]]:
    return [
        ({} if task.env.id == trial.env_spec.id else {"env": task.env.id})
        | {"env_config": task.env.config, "demos": task.demos}
        for task in trial.tasks
    ]


def _dataset(trial: Trial) -> dict[str, Any]:
    """Return the setting that reads the sweep's copy of the dataset, or the one in S3."""
    from rayirl.data.demos.source import DatasetSource  # It imports pandas.

    source = DatasetSource.of(trial.inputs["dataset"])
    if source.is_remote:
        return source.model_dump(mode="json", exclude_unset=True)
    return {"path": trial.dataset} | source.model_dump(include={"observations"}, exclude_none=True)


def _trials_of(record: SweepRecord, config_id: str) -> list[Trial]:
    return [each.stored for each in record.trials.values() if each.stored.config_id == config_id]


def _env_keys(trials: list[Trial]) -> dict[str, Any]:
    if not (first := trials[0].env):
        return {}
    ids = list(dict.fromkeys(trial.env_spec.id for trial in trials))
    env = ids[0] if len(ids) == 1 else {"grid": ids}
    return {"env": env, "env_config": first.config} | first.model_dump(
        include={"wrappers", "action_mask"}
    )


def _resources(trial: Trial) -> dict[str, Any]:
    """Return the trial's resources, without those that only the sweep's other algorithms use."""
    uses = trial.spec.resources | {"cpus", "cpus_per_actor", "wait_seconds"}
    return trial.resources.model_dump(include=set(uses), exclude_defaults=True)


def _modules(trial: Trial, listed: list[str]) -> dict[str, list[str]]:
    """Return `py_modules` with the modules that were beside the original experiment file.

    The new file is in another folder, so it must name them.
    """
    folder = trial.env and trial.env.folder
    paths = [f"{folder}/{name}{end}" for name in trial.modules() for end in (".py", "") if folder]
    found = [path for path in dict.fromkeys([*listed, *paths]) if os.path.exists(path)]
    return {"py_modules": found} if found or listed else {}
