"""The sweep folder, which is the record of a sweep. docs/formats.md describes its files."""

import fcntl
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any, Self

from ruamel.yaml import YAML

from rayirl import storage
from rayirl.algorithms.trial import Metrics, Trial
from rayirl.errors import InputError, suggest
from rayirl.service.experiment import Experiment

MANIFEST, EXPERIMENT_FILE = "sweep.json", "experiment.yaml"
KEPT_CHECKPOINTS = 2
PACKAGES = ("rayirl", "ray", "torch", "gymnasium", "numpy", "mlflow")

Writers = dict[str, Callable[[Path], None]]
"""What writes each input of a sweep, by its path within the sweep's folder."""


def home() -> Path:
    return Path(os.environ.get("RAYIRL_HOME") or "rayirl-runs").expanduser().absolute()


class TrialRecord:
    """One trial's folder. While the trial runs, only its own process writes here."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.id = folder, folder.name
        self.model, self.figures = folder / "model", folder / "figures"
        self.log, self._metrics = folder / "output.log", folder / "metrics.jsonl"

    @cached_property
    def trial(self) -> Trial:
        stored = Trial.parse(storage.read_json(self.folder / "trial.json"))
        return stored.located(self.folder.parent.parent)

    def status(self) -> dict[str, Any]:
        """`status`, and for an ended trial its `error` or `notes`."""
        path = self.folder / "status.json"
        return storage.read_json(path) if path.exists() else {"status": "pending"}

    def set_status(self, status: str, **details: Any) -> None:
        storage.write_json(
            self.folder / "status.json", {"status": status, "time": time.time(), **details}
        )

    def rows(self) -> list[dict[str, Any]]:
        """One per iteration, each with its `step`, `time` and `metrics`."""
        rows = []
        # A line that does not parse is being written, or was when its writer died.
        with suppress(FileNotFoundError, ValueError), self._metrics.open("rb") as file:
            for line in file:
                rows.append(json.loads(line))
        return rows

    def latest_metrics(self) -> Metrics:
        return {name: value for row in self.rows() for name, value in row["metrics"].items()}

    def add_row(self, metrics: Metrics) -> None:
        row = {"step": metrics["env_steps"], "time": time.time(), "metrics": metrics}
        with self._metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def keep_rows(self, count: int) -> None:
        rows = self.rows()[:count]
        with storage.replacing(self._metrics) as scratch:
            scratch.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return sorted((self.folder / "checkpoints").glob("[0-9]*.safetensors"), reverse=True)

    def add_checkpoint(self, iteration: int, state: storage.State) -> None:
        storage.write_checkpoint(self.folder / "checkpoints" / f"{iteration:09}.safetensors", state)
        for old in self.checkpoints()[KEPT_CHECKPOINTS:]:
            old.unlink()


class SweepRecord:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        path = self.folder / MANIFEST
        manifest = storage.check_stamp(storage.read_json(path), "sweep", path)
        try:
            self.uid: str = manifest["uid"]
            self.created: float = manifest["created"]
            self.versions: dict[str, str] = manifest["versions"]
            self.experiment = Experiment.parse(manifest["experiment"])
            self.trials = {
                id: TrialRecord(self.folder / "trials" / Path(id).name) for id in manifest["trials"]
            }
        except (KeyError, TypeError, InputError) as error:
            raise InputError(f"{path} is damaged ({error}).") from None
        self.name = self.experiment.name

    @classmethod
    def create(
        cls, folder: Path, experiment: Experiment, trials: Sequence[Trial], inputs: Writers
    ) -> Self:
        """The folder appears whole or not at all."""
        # The default number of episodes is each method's own, so it is not filled in.
        described = experiment.model_dump(exclude_none=True, exclude={"evaluation"})
        described["evaluation"] = experiment.evaluation.model_dump(exclude_unset=True)
        manifest = storage.stamp("sweep") | {
            "uid": uuid.uuid4().hex,
            "created": time.time(),
            "versions": {"python": python_version()} | {name: version(name) for name in PACKAGES},
            "experiment": described,
            "trials": [trial.id for trial in trials],
        }
        scratch = folder.with_name(f".{folder.name}.{manifest['uid']}.part")
        try:
            storage.write_json(scratch / MANIFEST, manifest)
            writer = YAML(typ="safe", pure=True)
            writer.representer.sort_base_mapping_type_on_output = False
            writer.dump(described, scratch / EXPERIMENT_FILE)
            for trial in trials:
                storage.write_json(scratch / "trials" / trial.id / "trial.json", trial.model_dump())
            for name, write in inputs.items():
                write(scratch / name)
            scratch.rename(folder)
        except OSError as error:
            raise InputError(
                f"cannot create {folder}: {error.strerror}. Set RAYIRL_HOME or storage to a folder "
                "that you can write."
            ) from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return cls(folder)

    @classmethod
    def find(cls, reference: str | Path) -> Self:
        """By its folder, or by its name under RAYIRL_HOME."""
        if folder := sweep_folder(reference):
            return cls(folder)
        hint = suggest(reference, [folder.name for folder in sweep_folders(home())])
        raise InputError(
            f"no sweep '{reference}' in {home()}. {hint or 'Give its folder, or set RAYIRL_HOME.'}"
        )

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Mark the sweep as live. The system drops the lock however its driver ends."""
        with (self.folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_live(self) -> bool:
        try:
            with (self.folder / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def run_ids(self) -> dict[str, str]:
        """The MLflow run of each trial, in the store that was last written to."""
        path = self.folder / "mlflow.json"
        return storage.read_json(path)["runs"] if path.exists() else {}

    def set_run_ids(self, runs: dict[str, str]) -> None:
        storage.write_json(self.folder / "mlflow.json", {"runs": runs})


def sweep_folder(reference: str | Path) -> Path | None:
    candidates = (Path(reference).expanduser(), home() / reference)
    return next((folder for folder in candidates if os.path.isfile(folder / MANIFEST)), None)


def sweep_folders(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.glob(f"[!.]*/{MANIFEST}"))


def reference(folder: Path) -> str:
    """The shortest way to name a sweep in a command."""
    return folder.name if sweep_folder(folder.name) == folder else str(folder)
