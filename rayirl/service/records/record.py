"""The sweep folder, which is the record of a sweep. docs/formats.md describes its files."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML

from rayirl.core.trial import Trial
from rayirl.errors import Damaged, InputError, suggest, warn
from rayirl.io import fs, storage
from rayirl.io.fs import StoragePath
from rayirl.report.ranking import RungScores
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.experiments.secrets import Withheld, without_secrets
from rayirl.service.machine import versions
from rayirl.service.records import lease
from rayirl.service.records.trial_record import DESCRIPTION, TrialRecord

MANIFEST, EXPERIMENT_FILE = "sweep.json", "experiment.yaml"
FETCHED_WHILE_RUNNING = ".taken-live"
"""The file that marks a copy which was fetched while the sweep was running."""

Writers = dict[str, Callable[[Path], None]]
"""The function that writes each input of a sweep, by the input's path within the sweep's folder."""


def home() -> Path:
    """Return RAYIRL_HOME, the folder that holds the sweeps and the embedded MLflow store."""
    given = os.environ.get("RAYIRL_HOME") or "rayirl-runs"
    if "://" in given:
        raise InputError("RAYIRL_HOME is a folder on this machine. Give a URI as `storage:`.")
    return Path(given).expanduser().absolute()


class SweepRecord:
    def __init__(self, folder: StoragePath) -> None:
        self.folder = folder.absolute() if isinstance(folder, Path) else folder
        path = self.folder / MANIFEST
        self.manifest = manifest = storage.check_format(storage.read_json(path), "sweep", path)
        try:
            self.uid: str = manifest["uid"]
            self.created: float = manifest["created"]
            self.versions: dict[str, str] = manifest["versions"]
            self.experiment = Experiment.parse(manifest["experiment"])
            self.trials = {id: self.trial_record(id) for id in manifest["trials"]}
            self.withheld = Withheld.parse(manifest.get("withheld", {}))
        except (KeyError, TypeError, InputError) as error:
            raise Damaged(f"{path} is damaged ({error}). {storage.COPY_AGAIN}") from None
        self.name = self.experiment.name

    @classmethod
    def create(
        cls,
        folder: StoragePath,
        experiment: Experiment,
        trials: Sequence[Trial],
        inputs: Writers,
        withheld: Withheld | None = None,
    ) -> Self:
        """Write a new sweep's folder. The manifest is last, so a crash leaves no partial sweep."""
        with tempfile.TemporaryDirectory() as scratch:
            for trial in trials:
                path = Path(scratch, "trials", trial.id, DESCRIPTION)
                path.parent.mkdir(parents=True)
                path.write_text(storage.to_json(trial.model_dump()))  # Saves an fsync per trial.
            for name, write in inputs.items():
                write(Path(scratch, name))
            fs.copy(Path(scratch), folder)
        origin = {"uid": uuid.uuid4().hex, "created": time.time(), "versions": versions()}
        origin["withheld"] = (withheld or Withheld()).model_dump()
        recorded = experiment.model_copy(update={"runtime": without_secrets(experiment.runtime)})
        _write_manifest(folder, origin | {"trials": [trial.id for trial in trials]}, recorded)
        return cls(folder)

    def revised(self, experiment: Experiment, trial_ids: list[str]) -> "SweepRecord":
        """Rewrite the manifest with this experiment and these trials, and return the new record."""
        _write_manifest(self.folder, self.manifest | {"trials": trial_ids}, experiment)
        return SweepRecord(self.folder)

    def add(self, trials: Sequence[Trial]) -> list[TrialRecord]:
        """Add trials to the sweep. They are written before the manifest lists them."""
        added = [self.trial_record(trial.id) for trial in trials]
        for each, trial in zip(added, trials, strict=True):
            each.describe(trial)
        self.trials = self.trials | {each.id: each for each in added}
        self.manifest["trials"] = list(self.trials)
        storage.write_json(self.folder / MANIFEST, storage.format_header("sweep") | self.manifest)
        return added

    @classmethod
    def find(cls, reference: str | StoragePath) -> Self:
        """Open a sweep by its folder, its URI, or its name under RAYIRL_HOME."""
        if folder := sweep_folder(reference):
            return cls(folder)
        where = fs.parse_path(reference)
        if not isinstance(where, Path):
            fs.check_bucket(where)
            hint = suggest(where.name, [folder.name for folder in sweep_folders(where.parent)])
            raise InputError(f"no sweep at {where}. {hint or 'A sweep is at STORAGE/NAME.'}")
        hint = suggest(reference, [folder.name for folder in sweep_folders(home())])
        hint = hint or "Give its folder or URI, or set RAYIRL_HOME."
        raise InputError(f"no sweep '{reference}' in {home()}. {hint}")

    def trial_record(self, trial_id: str) -> TrialRecord:
        return TrialRecord(self.folder / "trials" / Path(trial_id).name)

    def envs(self) -> set[str | None]:
        return {env.id if (env := each.stored.env) else None for each in self.trials.values()}

    def is_live(self) -> bool:
        """Return whether a driver is running the sweep."""
        return lease.is_held(self.folder)

    def rung_scores(self) -> RungScores:
        """Return the scheduler's score of each configuration at each rung."""
        path = self.folder / "search.json"
        if (scores := _mapping_in(path, "merits")) is None:
            raise Damaged(f"{path} is damaged. Remove it, and `resume` scores the trials again.")
        return scores

    def set_rung_scores(self, scores: RungScores) -> None:
        storage.write_json(self.folder / "search.json", {"merits": scores})

    def run_ids(self) -> dict[str, str]:
        """Return the MLflow run of each trial, in the store that was last written to."""
        path = self.folder / "mlflow.json"
        if (runs := _mapping_in(path, "runs")) is None:
            warn(f"{path} is damaged, so the MLflow runs are unknown. `rayirl sync` rewrites it.")
        return runs or {}

    def set_run_ids(self, runs: dict[str, str]) -> None:
        if runs != _mapping_in(self.folder / "mlflow.json", "runs"):
            storage.write_json(self.folder / "mlflow.json", {"runs": runs})


def _write_manifest(folder: StoragePath, manifest: dict[str, Any], experiment: Experiment) -> None:
    """Write experiment.yaml, and then the manifest with the same experiment in it."""
    write_yaml(folder / EXPERIMENT_FILE, keys := experiment.to_record())
    storage.write_json(
        folder / MANIFEST, storage.format_header("sweep") | manifest | {"experiment": keys}
    )


def _mapping_in(path: StoragePath, key: str) -> dict[str, Any] | None:
    """Read the mapping under `key`: empty if there is no such file, and None if it is damaged."""
    try:
        found = storage.read_json(path, missing={key: {}}).get(key)
    except Damaged:
        return None
    return found if isinstance(found, dict) else None


def sweep_folder(reference: str | StoragePath) -> StoragePath | None:
    """Return the folder of the sweep with this path, URI or name, or None if there is none."""
    candidates = (fs.parse_path(reference), fs.parse_path(reference, home()))
    return next((folder for folder in candidates if fs.is_file(folder / MANIFEST)), None)


def sweep_folders(root: StoragePath) -> list[StoragePath]:
    visible = (folder for folder in fs.children(root) if not folder.name.startswith("."))
    return [folder for folder in visible if fs.is_file(folder / MANIFEST)]


def reference(folder: StoragePath) -> str:
    """Return the shortest way to name a sweep in a command."""
    return folder.name if sweep_folder(folder.name) == folder else str(folder)


def write_yaml(path: StoragePath, data: dict[str, Any]) -> None:
    with fs.replacing(path) as scratch:
        writer = YAML(typ="safe", pure=True)
        writer.representer.sort_base_mapping_type_on_output = False
        writer.dump(data, scratch)
