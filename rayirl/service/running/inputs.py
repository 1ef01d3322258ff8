"""The demonstrations and rewards that an experiment names: read, checked and kept in its sweep."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rayirl.envs.learnt_reward import Reward
from rayirl.errors import InputError, under
from rayirl.io import storage
from rayirl.service.models import load_reward
from rayirl.service.records.record import Writers


class Inputs:
    """Each is named by a digest of its contents, as a path within the sweep's folder.

    They wait in memory, since `--overwrite` may remove the very sweep that they came from.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writers: Writers = {}
        self.notes: list[str] = []
        self.without_rewards: set[str] = set()
        self._demos: dict[str, str] = {}
        self._rewards: dict[str, tuple[str, Reward]] = {}

    def demos(self, given: Any, env: Any) -> str:
        # These bring pandas and pyarrow, which most commands do not need.
        from rayirl.data.demos.fitting import EnvFacts, fit_to_env
        from rayirl.data.demos.source import DemoSource
        from rayirl.data.demos.table_files import write_table

        key = json.dumps([given, env and repr(EnvFacts.of(env))])
        if key not in self._demos:
            with under("demos"):
                demos = DemoSource.of(given).read(self.folder)
                if env:
                    demos = fit_to_env(demos, EnvFacts.of(env))
                else:  # Nothing tells time-outs apart, so an end is terminal only to keep its step.
                    demos = demos.without_time_limit().with_time_limit(1)
            name = self._demos[key] = f"inputs/demos-{_digest(demos.columns())}.parquet"
            self.writers[name] = partial(write_table, demos, with_notes=True)
            if demos.returns is None:
                self.without_rewards.add(name)
            self.notes += [note for note in demos.notes if note not in self.notes]
        return self._demos[key]

    def labelled_sets(self, params: Any) -> str:
        from rayirl.c2m import examples, projection

        key = json.dumps([params.train_data, params.label_column, params.projection])
        if key not in self._demos:
            sets, notes = examples.read(params.train_data, params.label_column, self.folder)
            if params.projection and not projection.can_project(sets):
                limit = f"{projection.MAX_COLUMNS:,}"
                raise InputError(
                    f"a projection needs files with the same columns, {limit} at most."
                )
            arrays = {
                f"{n}.{i}": array for n, each in enumerate(sets) for i, array in enumerate(each)
            }
            name = self._demos[key] = f"inputs/sets-{_digest(arrays)}"
            self.writers[name] = partial(examples.write, sets)
            self.notes += [note for note in notes if note not in self.notes]
        return self._demos[key]

    def reward(self, model: Any, env: Any) -> tuple[str, Reward]:
        with under("reward_from"):
            if not isinstance(model, str) or not model.strip():
                raise InputError("give a model folder, a sweep, SWEEP/TRIAL or runs:/ID.")
            if model not in self._rewards:
                reward, (description, weights) = load_reward(model, self.folder)
                name = f"inputs/reward-{_digest(reward.weights)}"
                self.writers[name] = lambda to: storage.write_model(to, description, weights)
                self._rewards[model] = name, reward
            self._rewards[model][1].check_spaces(env.observation_space, env.action_space)
        return self._rewards[model]


def _digest(arrays: storage.Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()[:12]
