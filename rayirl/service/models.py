"""Finding and loading a stored model, without Ray."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from rayirl.core.catalogue import SHIPPED_MODEL, SHIPPED_MODEL_LOADER, find_algorithm
from rayirl.core.model import Model, Player
from rayirl.envs.learnt_reward import Relabelled, Reward
from rayirl.envs.spec import EnvSpec
from rayirl.errors import Damaged, InputError, RankingWarning, describe, suggest, warn
from rayirl.io import fs, storage
from rayirl.io.fs import StoragePath
from rayirl.service.mirroring import tracking
from rayirl.service.records.record import MANIFEST, SweepRecord, home, sweep_folder, sweep_folders
from rayirl.service.records.results import SweepResult
from rayirl.service.records.trial_record import TrialRecord

Stored = tuple[dict[str, Any], storage.Arrays]


USER_CODE_KEYS = [("params",), ("algorithm",), ("env",), ("env_config",), ("wrappers",)]
"""The keys of errors for which the user's code is at fault, and not a model's files."""

Trust = bool | str | None
"""Whether the user's class that a model names may be imported, or the only class that may."""


class Untrusted(InputError):
    """A model needs the user's class `code`, and was loaded without `trust`."""

    code: str


def load(model: str | Path, trust: Trust = False) -> Any:
    """Load a model folder, a sweep's best trial, `SWEEP/TRIAL`, `runs:/ID` or `models:/...`.

    `MODEL#ID` is one policy of a set, and `rayirl/c2m` the pretrained clustering model.

    Reads JSON, safetensors and Parquet only, and imports nothing that the files name. A model that
    is built on a class of the user's needs `trust=True`, which imports and runs that class.
    """
    if model == SHIPPED_MODEL:
        return resolve_name(SHIPPED_MODEL_LOADER)()
    whole, mark, policy = str(model).rpartition("#")
    if mark and "/" not in policy and not os.path.exists(model):
        return _policy_of(load(whole, trust), whole, policy)
    with _local_folder(model) as folder:
        return read(folder, trust)


def project_of(model: str) -> Path:
    """Return the folder that holds the storage of a model's sweep, or the working directory."""
    path = Path(model if os.path.exists(model) else home() / model).absolute()
    sweeps = (each for each in (path, *path.parents) if fs.is_file(each / MANIFEST))
    return next((sweep.parent.parent for sweep in sweeps), Path.cwd())


def load_player(model: str | Path, trust: Trust = False) -> Player:
    """Load a model, and refuse one that cannot act in an env."""
    if not (loaded := load(model, trust)).can("act"):
        raise InputError(f"'{model}' clusters tables, and plays no env. Use `rayirl c2m --model`.")
    return loaded


def load_clusterer(model: Model | str | Path | None) -> Any:
    """Return a clustering model that is loaded or named, or by default the shipped one."""
    loaded = load(model or SHIPPED_MODEL) if isinstance(model, str | Path | None) else model
    if not (isinstance(loaded, Model) and loaded.can("cluster")):
        raise InputError(f"'{model}' is not a c2m model. Train one with `algorithm: c2m`.")
    return loaded


def load_reward(model: str | Path, start: Path = Path()) -> tuple[Reward, Stored]:
    """Return a model's learnt reward, and its stored description and weights, without torch.

    A relative path is first looked for under `start`.
    """
    with _local_folder(start / model if os.path.exists(start / model) else model) as folder:
        stored = storage.read_model(folder)
    with _reporting_damage(folder):
        reward = Reward.from_stored(*stored)
    if reward is None:
        raise InputError(
            f"'{model}' is a {stored[0].get('algorithm')} model, which has no learnt reward. "
            "Name one of dist_irl, or of another algorithm that learns a reward."
        )
    return reward, stored


class LearntReward(Relabelled):
    """A Gymnasium wrapper that replaces the env's reward with a model's learnt reward.

    `model` is a loaded model, or anything that `load` takes.

    Pass the discount that you train with: the step into a terminal state is worth up to
    r / (1 - gamma). The env's own reward stays in `info["env_reward"]`.
    """

    def __init__(self, env: Any, model: Any, gamma: float | None = None) -> None:
        reward = load_reward(model)[0] if isinstance(model, str | Path) else model.reward
        super().__init__(env, reward, gamma)


@contextmanager
def _local_folder(model: str | Path) -> Iterator[Path]:
    """Yield a local folder with the model's files, downloaded for the block if need be."""
    if not str(model).startswith(("runs:/", "models:/")):
        with fs.local(model_folder(model)) as folder:
            yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield _download(str(model), scratch)


def model_folder(reference: str | Path) -> StoragePath:
    """Return the folder of the model that a path, a sweep or SWEEP/TRIAL refers to."""
    path = fs.parse_path(reference)
    for folder in (path, path / "model"):
        if fs.is_file(folder / storage.MODEL_FILE):
            return folder
    if sweep := sweep_folder(path):
        if (best := best_trial(SweepRecord(sweep))) is None:
            raise InputError(f"no trial of '{reference}' has finished, so it has no model.")
        return best.model
    if sweep := sweep_folder(path.parent):
        return _trial_model(SweepRecord(sweep), path.name)
    if not isinstance(path, Path):
        fs.check_bucket(path)
        raise InputError(f"no model or sweep at {path}. `rayirl list STORAGE` shows the sweeps.")
    hint = suggest(reference, [folder.name for folder in sweep_folders(home())])
    hint = hint or "Give a model folder, a sweep, SWEEP/TRIAL or runs:/ID."
    raise InputError(f"no model or sweep '{reference}', here or in {home()}. {hint}")


def best_trial(
    record: SweepRecord, is_eligible: Callable[[TrialRecord], bool] = lambda _: True
) -> TrialRecord | None:
    """Return a sweep's best trial, and warn of doubts about the ranking.

    Finished trials that are not eligible are left out of the ranking.
    """
    result = _as_last_finished(record)
    ranked = [
        x for x in result.trials if x.status != "finished" or is_eligible(record.trials[x.id])
    ]
    if (best := (result := replace(result, trials=ranked)).best) is None:
        return None
    for note in result.notes:
        warnings.warn(f"{result.name}: {note}", RankingWarning, stacklevel=1)
    return record.trials[best.id]


def _as_last_finished(record: SweepRecord) -> SweepResult:
    """Return a sweep's result, using the earlier scores of trials that were since extended.

    These are trials that finished once, and have not yet reached the stop that `resume` raised.
    """
    result = SweepResult.read(record)
    kept = {}
    for trial in result.trials:
        if trial.status != "finished" and (
            earlier := record.trials[trial.id].result_before_resume()
        ):
            kept[trial.id] = replace(trial, status="finished", metrics=earlier["metrics"])
    if kept:
        warn(
            f"{result.name}: {len(kept)} of its trials have not reached the raised stop. They "
            "count with the scores and the models with which they finished before."
        )
    return replace(result, trials=[kept.get(trial.id, trial) for trial in result.trials])


def _policy_of(model: Model, reference: str, policy: str) -> Player:
    if not model.can("list_policies"):
        raise InputError(f"'{reference}' is a single model, not a policy set: leave out #{policy}.")
    if not policy.isdecimal() or len(policy) > 12:
        raise InputError(f"'{policy}' is not a policy's id. `rayirl policies` lists them.")
    return cast(Sequence[Player], model)[int(policy)]


def _trial_model(sweep: SweepRecord, trial_id: str) -> StoragePath:
    if trial_id not in sweep.trials:
        hint = suggest(trial_id, sweep.trials, most=0) or "`rayirl list SWEEP` shows its trials."
        raise InputError(f"'{sweep.name}' has no trial '{trial_id}'. {hint}")
    trial = sweep.trials[trial_id]
    if (status := trial.status()["status"]) != "finished":
        if trial.result_before_resume():
            warn(f"trial '{trial_id}' has not reached its raised stop: this is its earlier model.")
            return trial.model
        cause = "was pruned" if status == "pruned" else "has not finished"
        raise InputError(f"trial '{trial_id}' {cause}, so it has no model.")
    return trial.model


def _download(uri: str, folder: str) -> Path:
    """Download the model of `runs:/ID`, `models:/NAME/VERSION` or `models:/NAME@ALIAS`."""
    tracking.require_store()
    with tracking.mlflow_settings():
        try:
            return Path(tracking.download(uri, folder))
        except Exception as error:
            raise InputError(f"no model for '{uri}': {tracking.describe_error(error)}.") from None


def read(where: StoragePath, trust: Trust = False) -> Any:
    """Load a model folder. If its sweep was copied with its project, it uses the copied env."""
    with fs.local(where) as folder:
        return _read(folder, trust)


def _read(folder: Path, trust: Trust) -> Any:
    trial = TrialRecord(folder.parent)
    is_in_trial = folder == trial.model and fs.is_file(trial.description)
    try:
        description, weights = storage.read_model(folder)
    except Damaged:
        if is_in_trial:
            trial.check_model()  # Its error names the way to restore it.
        raise
    with _reporting_damage(folder):
        with suppress(Damaged):  # The model loads without trial.json.
            if is_in_trial and description.get("env") and (env := trial.trial.env):
                description["env"]["folder"] = env.folder
        spec = find_algorithm(description["algorithm"])
        params = spec.params.parse(description["params"])
        env = EnvSpec.parse(description.get("env") or {"id": ""})
    if code := params.user_class():
        _import_if_trusted(code, env, trust)
    with _reporting_damage(folder):
        return resolve_name(spec.model).from_stored(params, description, weights, folder)


def _import_if_trusted(code: str, env: EnvSpec, trust: Trust) -> None:
    if trust is not True and trust != code:
        error = Untrusted(
            f"this model is built on {code}, and loading it would run that code. If you trust its "
            "source, pass trust=True to rayirl.load, or --trust to a command."
        )
        error.code = code
        raise error
    env.find(code, ())


@contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    """Turn the errors that malformed model files cause into an InputError."""
    try:
        yield
    except (ValueError, LookupError, TypeError, RuntimeError, OSError) as error:
        if isinstance(error, InputError) and error.key[:1] in USER_CODE_KEYS:
            raise
        raise InputError(f"the model in {folder} is damaged ({describe(error)}).") from None
