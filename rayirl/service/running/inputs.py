"""The training data and the models that an experiment names, to be copied into its sweep."""

import hashlib
import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from rayirl.core.inputs import DataInput, TrainingData
from rayirl.core.model import Player
from rayirl.core.params import AlgorithmParams, Env
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.wrapping import time_limit
from rayirl.errors import InputError, under
from rayirl.io import storage
from rayirl.service.models import Untrusted, load_player, load_reward
from rayirl.service.records.record import Writers


class SweepInputs:
    """Reads each input once, and names its copy by a digest of its contents.

    The copies are held in memory or in a temporary folder, since `--overwrite` may remove the
    sweep that they came from.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writers: Writers = {}
        self.notes: list[str] = []
        self._data: dict[str, tuple[str, TrainingData]] = {}
        self._rewards: dict[str, tuple[str, Reward]] = {}
        self._models: dict[str, tuple[str, Player]] = {}

    def data(
        self, kind: DataInput, given: Any, params: AlgorithmParams, env: Env | None
    ) -> tuple[str, TrainingData]:
        """Return the path of the data's copy within the sweep's folder, and the data."""
        files = params.model_dump(include=set(params.file_params))
        key = json.dumps([kind.reader, given, files, _spaces(env)])
        if key not in self._data:
            with under(*kind.key):
                self._add(key, resolve_name(kind.reader)(given, params, env, self.folder))
        return self._data[key]

    def dataset(self, given: Any, env: Env | None, demos: Any) -> tuple[str, TrainingData]:
        """Return the path of the dataset's folder within the sweep's, and its description."""
        from rayirl.data import stored_dataset  # It imports pandas.

        if (key := json.dumps(["dataset", given, _spaces(env)])) not in self._data:
            with under("dataset"):
                self._add(key, stored_dataset.read(given, env, self.folder, demos))
        return self._data[key]

    def _add(self, key: str, data: TrainingData) -> None:
        name = f"inputs/{data.name.format(_digest(data.arrays))}"
        self._data[key], self.writers[name] = (name, data), data.write
        self.notes += data.notes

    def reward(self, model: object, env: Env) -> tuple[str, Reward]:
        """Return the path of a learnt reward's copy within the sweep's folder, and the reward."""
        with under("reward_from"):
            model = _reference(model)
            if model not in self._rewards:
                reward, (description, weights) = load_reward(model, self.folder)
                name = f"inputs/reward-{_digest(reward.weights)}"
                self.writers[name] = lambda to: storage.write_model(to, description, weights)
                self._rewards[model] = name, reward
            self._rewards[model][1].check_spaces(env.observation_space, env.action_space)
        return self._rewards[model]

    def model(self, model: object, params: AlgorithmParams) -> tuple[str, Player]:
        """Return the path of the copy of a model to start from, and the model.

        Of the user's code, only the class that `params` name too is imported.
        """
        with under("init_from"):
            if not params.network_params:
                raise InputError(f"{params.algorithm} cannot start from a model. Remove this key.")
            advice = "To start from it, name that class in params too."
            return self.player(model, params.user_class(), advice)

    def player(self, model: object, trusted: str | None, advice: str) -> tuple[str, Player]:
        """As `model`, for any use. `advice` is for one that needs another class than `trusted`."""
        if (model := _reference(model)) not in self._models:
            beside = self.folder / model
            try:
                loaded = load_player(beside if beside.exists() else model, trusted)
            except Untrusted as error:
                raise InputError(f"the model's network is {error.code}. {advice}") from None
            name = f"inputs/model-{_digest(loaded.stored()[1])}"
            self._models[model], self.writers[name] = (name, loaded), loaded.save
        return self._models[model]


def _spaces(env: Env | None) -> str | None:
    return repr((env.observation_space, env.action_space, time_limit(env))) if env else None


def _reference(model: object) -> str:
    if not isinstance(model, str) or not model.strip():
        raise InputError("give a model folder, a sweep, SWEEP/TRIAL or runs:/ID.")
    return model


def _digest(arrays: storage.Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()[:12]
