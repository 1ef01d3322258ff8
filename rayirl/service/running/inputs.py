"""The training data and the rewards that an experiment names, to be copied into its sweep."""

import hashlib
import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from rayirl.core.inputs import DataInput, TrainingData
from rayirl.core.params import AlgorithmParams, Env
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.wrapping import time_limit
from rayirl.errors import InputError, under
from rayirl.io import storage
from rayirl.service.models import load_reward
from rayirl.service.records.record import Writers


class SweepInputs:
    """Reads each input once, and names its copy by a digest of its contents.

    The copies are held in memory, since `--overwrite` may remove the sweep that they came from.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writers: Writers = {}
        self.notes: list[str] = []
        self._data: dict[str, tuple[str, TrainingData]] = {}
        self._rewards: dict[str, tuple[str, Reward]] = {}

    def data(
        self, kind: DataInput, given: Any, params: AlgorithmParams, env: Env | None
    ) -> tuple[str, TrainingData]:
        """Return the path of the data's copy within the sweep's folder, and the data."""
        spaces = env and repr((env.observation_space, env.action_space, time_limit(env)))
        files = params.model_dump(include=set(params.file_params))
        key = json.dumps([kind.reader, given, files, spaces])
        if key not in self._data:
            with under(*kind.key):
                data = resolve_name(kind.reader)(given, params, env, self.folder)
            name = f"inputs/{data.name.format(_digest(data.arrays))}"
            self._data[key], self.writers[name] = (name, data), data.write
            self.notes += data.notes
        return self._data[key]

    def reward(self, model: object, env: Env) -> tuple[str, Reward]:
        """Return the path of a learnt reward's copy within the sweep's folder, and the reward."""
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
