"""One configuration of a sweep as an experiment file of its own, on fresh seeds."""

import os
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from rayirl.core.catalogue import find_algorithm
from rayirl.core.trial import Trial
from rayirl.io import fs
from rayirl.service.records.record import SweepRecord, write_yaml

MIN_SEEDS, SEED_GAP = 5, 1000  # The gap leaves room for seeds that `resume` adds.


def write(records: Sequence[SweepRecord], config_id: str, metric: str, mode: str, to: Path) -> None:
    """Its demonstrations and reward are copied beside it, as the sweep kept them."""
    own = [
        (record, each.stored)
        for record in records
        for each in record.trials.values()
        if each.stored.config_id == config_id
    ]
    record, trial = own[0]
    old = record.experiment.for_the_record()
    used = [seed for each in records for seed in each.experiment.seeds]
    first = (max(used) // SEED_GAP + 1) * SEED_GAP % (2**31 - 100 * SEED_GAP)
    ranks = metric in find_algorithm(trial.algorithm).scores
    experiment: dict[str, Any] = {
        "name": f"{record.name.encode()[:90].decode(errors='ignore')}-best",
        **_env(trial, list({each.env.id: 0 for of, each in own if each.env and of is record})),
        "algorithm": trial.algorithm,
        "params": {key: trial.params[key] for key in record.experiment.given(trial.algorithm)},
        "reward_from": trial.env and trial.env.reward and trial.env.reward[0],
        "seeds": list(range(first, first + max(len(record.experiment.seeds), MIN_SEEDS))),
        "stop": old["stop"],
        "evaluation": old["evaluation"],
        "tune": ({"metric": metric, "mode": mode} if ranks else {})
        | record.experiment.tune.model_dump(include={"stall_seconds"}, exclude_none=True),
        "resources": _resources(trial),
        "runtime": old["runtime"]
        | _modules(trial.located(record.folder), old["runtime"].get("py_modules", [])),
        "storage": old.get("storage") and str(record.folder.parent),
    }
    if trial.demos and (data := find_algorithm(trial.algorithm).data):
        reduce(getitem, data.key[:-1], experiment)[data.key[-1]] = trial.demos
    for kept in filter(None, [trial.demos, experiment["reward_from"]]):
        fs.copy(record.folder / kept, to.parent / kept)
    write_yaml(to, {key: value for key, value in experiment.items() if value})


def _env(trial: Trial, ids: list[str]) -> dict[str, Any]:
    if not trial.env:
        return {}
    env = ids[0] if len(ids) == 1 else {"grid": ids}
    return {"env": env, "env_config": trial.env.config, "wrappers": trial.env.wrappers}


def _resources(trial: Trial) -> dict[str, Any]:
    """Less those that were meant for another algorithm of the sweep."""
    uses = find_algorithm(trial.algorithm).resources | {"cpus", "cpus_per_actor", "wait_seconds"}
    return trial.resources.model_dump(include=set(uses), exclude_defaults=True)


def _modules(trial: Trial, listed: list[str]) -> dict[str, list[str]]:
    """The new file lies elsewhere, so it names the modules that lay beside the old one."""
    folder = trial.env and trial.env.folder
    paths = [f"{folder}/{name}{end}" for name in trial.modules() for end in (".py", "") if folder]
    found = [path for path in dict.fromkeys([*listed, *paths]) if os.path.exists(path)]
    return {"py_modules": found} if found or listed else {}
