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
    """While the trial runs, only its `Journal` and its watchdogs write here."""

    def __init__(self, folder: StoragePath) -> None:
        self.folder, self.id, self.sweep = folder, folder.name, folder.parent.parent
        self.model, self.figures = folder / "model", folder / "figures"
        self.log, self.metrics = folder / "output.log", folder / "metrics.jsonl"
        self.description, self.state = folder / DESCRIPTION, folder / "status.json"
        self.checkpoints, self.spaces = folder / "checkpoints", folder / "spaces.json"
        self.stall, self.earlier = folder / "stall.txt", folder / "finished.json"

    @cached_property
    def stored(self) -> Trial:
        data = storage.read_json(self.description)
        try:
            return Trial.parse(data)
        except InputError as error:
            message = f"{self.description} is damaged ({error}) {storage.COPY_AGAIN}"
            raise Damaged(f"{message} The trial's MLflow run has a copy.") from None

    @property
    def trial(self) -> Trial:
        return self.stored.located(self.sweep)

    def describe(self, trial: Trial) -> None:
        storage.write_json(self.description, trial.model_dump())
        self.stored = trial

    def status(self) -> dict[str, Any]:
        """`status`, and for an ended trial its `error` or `notes`."""
        try:
            state = storage.read_json(self.state, missing={"status": "pending"})
        except Damaged:
            state = {}
        if state.get("status") not in STATUSES:
            raise self.repairable(f"{self.state} is damaged.")
        return state

    def set_status(self, status: str, **details: Any) -> None:
        storage.write_json(self.state, {"status": status, "time": time.time(), **details})

    def rows(self) -> list[Row]:
        """Those that are intact."""
        return rows.parse(fs.read(self.metrics) or b"")[0]

    def latest_metrics(self) -> Metrics:
        return rows.latest(self.rows())

    def checked_metrics(self, finished: bool) -> tuple[Metrics, list[str]]:
        """The last value of each metric, and a note on any damage that leaves the scores whole."""
        intact, is_damaged = rows.parse(fs.read(self.metrics) or b"")
        if finished and not (intact and self.stored.stop.reached(intact[-1]["metrics"])):
            raise self.repairable(f"{self.metrics} is damaged: the final scores are missing.")
        return rows.latest(intact), [LOST_ROWS] if is_damaged else []

    def check_model(self) -> None:
        try:
            if not fs.is_file(self.model / storage.MODEL_FILE):
                raise Damaged(f"{self.model / storage.MODEL_FILE} is missing.")
            storage.read_model(self.model)
        except Damaged as error:
            raise self.repairable(str(error).removesuffix(f" {storage.COPY_AGAIN}")) from None

    def has_intact_result(self) -> bool:
        """Whether the final scores and the model are both as they were written."""
        try:
            self.checked_metrics(finished=True)
            self.check_model()
        except Damaged:
            return False
        return True

    def keep_result(self) -> None:
        """Record a finished trial's scores, which describe its model until it finishes again."""
        kept = {"metrics": self.latest_metrics(), "notes": self.status().get("notes", [])}
        storage.write_json(self.earlier, kept)

    def kept_result(self) -> dict[str, Any] | None:
        """The `metrics` and `notes` that `keep_result` recorded."""
        kept = storage.read_json(self.earlier, missing={})
        return kept if {"metrics", "notes"} <= kept.keys() else None

    def report_stall(self, message: str | None) -> None:
        """Record what a watchdog found, or with None that the trial goes on."""
        try:
            if message is None:
                return fs.remove(self.stall)
            with fs.replacing(self.stall) as scratch:
                scratch.write_text(message, encoding="utf-8")
        except StorageError:
            return None  # The trial's next write will meet the same fault, and say so.

    def reported_stall(self) -> str | None:
        return (fs.read(self.stall) or b"").decode(errors="replace") or None

    def repairable(self, damage: str) -> Damaged:
        command = f"rayirl resume {shlex.quote(str(self.sweep))}"
        return Damaged(f"{damage} To restore it from the trial's checkpoint: {command}")
