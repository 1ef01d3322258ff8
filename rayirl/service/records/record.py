"""The sweep folder, which is the record of a sweep. docs/formats.md describes its files."""

import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML

from rayirl import places, storage
from rayirl.algorithms.trial import Metrics, Trial
from rayirl.errors import Damaged, InputError, suggest
from rayirl.places import Place
from rayirl.report.ranking import Merits
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.machine import versions
from rayirl.service.records import lease

MANIFEST, EXPERIMENT_FILE, DESCRIPTION = "sweep.json", "experiment.yaml", "trial.json"
TAKEN_LIVE = ".taken-live"

Row = dict[str, Any]
"""An iteration's `step`, `time` and `metrics`, and any scores that were `not_finite`.

The `metrics` of a row that finished a trial hold its exported model's scores. If that model is an
earlier snapshot, `training` holds those of the final weights.
"""
Writers = dict[str, Callable[[Path], None]]
"""What writes each input of a sweep, by its path within the sweep's folder."""


def home() -> Path:
    given = os.environ.get("RAYIRL_HOME") or "rayirl-runs"
    if "://" in given:
        raise InputError("RAYIRL_HOME is a folder on this machine. Give a URI as `storage:`.")
    return Path(given).expanduser().absolute()


class TrialRecord:
    """One trial's folder. While the trial runs, only its `Journal` writes here."""

    def __init__(self, folder: Place) -> None:
        self.folder, self.id = folder, folder.name
        self.model, self.figures = folder / "model", folder / "figures"
        self.log, self.metrics = folder / "output.log", folder / "metrics.jsonl"
        self.description, self.state = folder / DESCRIPTION, folder / "status.json"

    @cached_property
    def stored(self) -> Trial:
        return Trial.parse(storage.read_json(self.description))

    @property
    def trial(self) -> Trial:
        return self.stored.located(self.folder.parent.parent)

    def describe(self, trial: Trial) -> None:
        storage.write_json(self.description, trial.model_dump())
        self.stored = trial

    def status(self) -> dict[str, Any]:
        """`status`, and for an ended trial its `error` or `notes`."""
        return storage.read_json(self.state, missing={"status": "pending"})

    def set_status(self, status: str, **details: Any) -> None:
        storage.write_json(self.state, {"status": status, "time": time.time(), **details})

    def rows(self) -> list[Row]:
        rows, lines = [], (places.read(self.metrics) or b"").splitlines()
        # A line that does not parse is being written, or was when its writer died.
        with suppress(ValueError):
            for line in lines:
                rows.append(json.loads(line))
        return rows

    def latest_metrics(self) -> Metrics:
        return latest(self.rows())


def latest(rows: list[Row]) -> Metrics:
    """The last value of each metric, unless that was not finite."""
    found: Metrics = {}
    for row in rows:
        found |= row["metrics"]
        for name in row.get("not_finite", ()):
            found.pop(name, None)
    return found


def training_metrics(row: Row) -> Metrics:
    """The metrics of the weights that were in training at the row's step."""
    metrics = row["metrics"]
    if metrics.get("model/env_steps", row["step"]) >= row["step"]:
        return dict(metrics)
    own = {name: x for name, x in metrics.items() if not name.startswith(("eval/", "truth/"))}
    return own | row.get("training", {})


def curve(rows: list[Row], metric: str) -> list[tuple[float, float]]:
    values = (training_metrics(row).get(metric) for row in rows)
    return [(row["step"], x) for row, x in zip(rows, values, strict=True) if x is not None]


class SweepRecord:
    def __init__(self, folder: Place) -> None:
        self.folder = folder.absolute() if isinstance(folder, Path) else folder
        path = self.folder / MANIFEST
        self.manifest = manifest = storage.check_stamp(storage.read_json(path), "sweep", path)
        try:
            self.uid: str = manifest["uid"]
            self.created: float = manifest["created"]
            self.versions: dict[str, str] = manifest["versions"]
            self.experiment = Experiment.parse(manifest["experiment"])
            self.trials = {id: self.trial_record(id) for id in manifest["trials"]}
        except (KeyError, TypeError, InputError) as error:
            raise Damaged(f"{path} is damaged ({error}).") from None
        self.name = self.experiment.name

    @classmethod
    def create(
        cls, folder: Place, experiment: Experiment, trials: Sequence[Trial], inputs: Writers
    ) -> Self:
        """The manifest comes last, so the folder is a whole sweep or none."""
        with tempfile.TemporaryDirectory() as scratch:
            for trial in trials:
                path = Path(scratch, "trials", trial.id, DESCRIPTION)
                path.parent.mkdir(parents=True)
                path.write_text(json.dumps(trial.model_dump(), indent=2) + "\n")  # No fsync each.
            for name, write in inputs.items():
                write(Path(scratch, name))
            places.copy(Path(scratch), folder)
        origin = {"uid": uuid.uuid4().hex, "created": time.time(), "versions": versions()}
        return cls._described(folder, origin, experiment, [trial.id for trial in trials])

    def revised(self, experiment: Experiment, trial_ids: list[str]) -> Self:
        return self._described(self.folder, self.manifest, experiment, trial_ids)

    def add(self, trials: Sequence[Trial]) -> list[TrialRecord]:
        """They are written before the manifest lists them."""
        added = [self.trial_record(trial.id) for trial in trials]
        for each, trial in zip(added, trials, strict=True):
            each.describe(trial)
        self.trials = self.trials | {each.id: each for each in added}
        self.manifest["trials"] = list(self.trials)
        storage.write_json(self.folder / MANIFEST, storage.stamp("sweep") | self.manifest)
        return added

    @classmethod
    def _described(
        cls, folder: Place, origin: dict[str, Any], experiment: Experiment, trial_ids: list[str]
    ) -> Self:
        described = experiment.for_the_record()
        write_yaml(folder / EXPERIMENT_FILE, described)
        manifest = storage.stamp("sweep") | origin | {"experiment": described, "trials": trial_ids}
        storage.write_json(folder / MANIFEST, manifest)
        return cls(folder)

    @classmethod
    def find(cls, reference: str | Place) -> Self:
        """By its folder or URI, or by its name under RAYIRL_HOME."""
        if folder := sweep_folder(reference):
            return cls(folder)
        where = places.place(reference)
        if not isinstance(where, Path):
            places.check_bucket(where)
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
        return lease.is_held(self.folder)

    def merits(self) -> Merits:
        return storage.read_json(self.folder / "search.json", missing={"merits": {}})["merits"]

    def set_merits(self, merits: Merits) -> None:
        storage.write_json(self.folder / "search.json", {"merits": merits})

    def run_ids(self) -> dict[str, str]:
        """The MLflow run of each trial, in the store that was last written to."""
        return storage.read_json(self.folder / "mlflow.json", missing={"runs": {}})["runs"]

    def set_run_ids(self, runs: dict[str, str]) -> None:
        storage.write_json(self.folder / "mlflow.json", {"runs": runs})


def sweep_folder(reference: str | Place) -> Place | None:
    candidates = (places.place(reference), places.place(reference, home()))
    return next((folder for folder in candidates if places.is_file(folder / MANIFEST)), None)


def sweep_folders(root: Place) -> list[Place]:
    visible = (folder for folder in places.children(root) if not folder.name.startswith("."))
    return [folder for folder in visible if places.is_file(folder / MANIFEST)]


def reference(folder: Place) -> str:
    """The shortest way to name a sweep in a command."""
    return folder.name if sweep_folder(folder.name) == folder else str(folder)


def write_yaml(path: Place, data: dict[str, Any]) -> None:
    with places.replacing(path) as scratch:
        writer = YAML(typ="safe", pure=True)
        writer.representer.sort_base_mapping_type_on_output = False
        writer.dump(data, scratch)
