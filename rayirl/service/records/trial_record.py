"""One trial's folder within a sweep."""

import shlex
import time
from functools import cached_property
from typing import Any

from rayirl.core.training import Metrics
from rayirl.core.trial import Trial
from rayirl.errors import Damaged, InputError, StorageError
from rayirl.io import fs, storage
from rayirl.io.fs import StoragePath
from rayirl.service.records import rows
from rayirl.service.records.rows import Row

DESCRIPTION = "trial.json"
STATUSES = ("pending", "running", "finished", "pruned", "failed")
LOST_ROWS = "Some lines of its metrics.jsonl were damaged, so its curves lack those points."


class TrialRecord:
    """The files of one trial. While it runs, only its `Journal` and its watchdogs write here."""

    def __init__(self, folder: StoragePath) -> None:
        self.folder, self.id, self.sweep = folder, folder.name, folder.parent.parent
        self.model, self.figures = folder / "model", folder / "figures"
        self.log, self.metrics = folder / "output.log", folder / "metrics.jsonl"
        self.description, self.state = folder / DESCRIPTION, folder / "status.json"
        self.checkpoints, self.spaces = folder / "checkpoints", folder / "spaces.json"
        self.stall, self.previous_result = folder / "stall.txt", folder / "finished.json"
        self.video = self.figures / "episode.gif"

    @cached_property
    def stored(self) -> Trial:
        """The trial's description as it is stored, with paths relative to the sweep's folder."""
        data = storage.read_json(self.description)
        try:
            return Trial.parse(data)
        except InputError as error:
            message = f"{self.description} is damaged ({error}) {storage.COPY_AGAIN}"
            raise Damaged(f"{message} The trial's MLflow run has a copy.") from None

    @property
    def trial(self) -> Trial:
        """The trial's description with full paths, as an algorithm needs it."""
        return self.stored.located(self.sweep)

    def describe(self, trial: Trial) -> None:
        """Write the trial's description."""
        storage.write_json(self.description, trial.model_dump())
        self.stored = trial

    def status(self) -> dict[str, Any]:
        """Read status.json, which has `status`, and for an ended trial its `error` or `notes`."""
        try:
            state = storage.read_json(self.state, missing={"status": "pending"})
        except Damaged:
            state = {}
        if state.get("status") not in STATUSES:
            raise self._damaged(f"{self.state} is damaged.")
        return state

    def set_status(self, status: str, **details: Any) -> None:
        storage.write_json(self.state, {"status": status, "time": time.time(), **details})

    def rows(self) -> list[Row]:
        """Return the intact rows of metrics.jsonl."""
        return rows.parse(fs.read(self.metrics) or b"")[0]

    def latest_metrics(self) -> Metrics:
        return rows.latest(self.rows())

    def checked_metrics(self, finished: bool) -> tuple[Metrics, list[str]]:
        """Return the last value of each metric, and a note if any earlier row is damaged.

        Raises Damaged if the trial is `finished` and its final row is missing.
        """
        intact, is_damaged = rows.parse(fs.read(self.metrics) or b"")
        if finished and not (intact and self.stored.stop.reached(intact[-1]["metrics"])):
            raise self._damaged(f"{self.metrics} is damaged: the final scores are missing.")
        return rows.latest(intact), [LOST_ROWS] if is_damaged else []

    def check_model(self) -> None:
        """Raise Damaged if the exported model is missing or fails its checksums."""
        try:
            if not fs.is_file(self.model / storage.MODEL_FILE):
                raise Damaged(f"{self.model / storage.MODEL_FILE} is missing.")
            storage.read_model(self.model)
        except Damaged as error:
            raise self._damaged(str(error).removesuffix(f" {storage.COPY_AGAIN}")) from None

    def has_trained(self) -> bool:
        """Return whether the trial has a checkpoint or a model."""
        return bool(fs.children(self.checkpoints) or fs.children(self.model))

    def has_intact_result(self) -> bool:
        """Return whether the final scores and the model are both as they were written."""
        try:
            self.checked_metrics(finished=True)
            self.check_model()
        except Damaged:
            return False
        return True

    def keep_result(self) -> None:
        """Save a finished trial's scores before it trains further under a raised stop.

        They describe its exported model until it finishes again.
        """
        kept = {"metrics": self.latest_metrics(), "notes": self.status().get("notes", [])}
        storage.write_json(self.previous_result, kept)

    def result_before_resume(self) -> dict[str, Any] | None:
        """Return the `metrics` and `notes` that `keep_result` saved, if any."""
        kept = storage.read_json(self.previous_result, missing={})
        return kept if {"metrics", "notes"} <= kept.keys() else None

    def report_stall(self, message: str | None) -> None:
        """Record a watchdog's message about a stall, or with None, remove it."""
        try:
            if message is None:
                return fs.remove(self.stall)
            with fs.replacing(self.stall) as scratch:
                scratch.write_text(message, encoding="utf-8")
        except StorageError:
            return None  # The trial's next write will fail in the same way, and report it.

    def reported_stall(self) -> str | None:
        return (fs.read(self.stall) or b"").decode(errors="replace") or None

    def _damaged(self, damage: str) -> Damaged:
        """Return an error that describes the damage, and gives the command that repairs it."""
        command = f"rayirl resume {shlex.quote(str(self.sweep))}"
        return Damaged(f"{damage} To restore it from the trial's checkpoint: {command}")
