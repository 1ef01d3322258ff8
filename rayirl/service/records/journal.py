"""What a running trial writes to its record."""

import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rayirl import places, storage
from rayirl.algorithms.trial import Metrics, Outcome
from rayirl.errors import Damaged, StorageError
from rayirl.places import Place
from rayirl.service.records.record import TrialRecord

KEPT_CHECKPOINTS = 2
PATIENCE_SECONDS = 20

Result = TypeVar("Result")


class Journal:
    """S3 cannot append, so for it the metrics and the log grow here and go up with checkpoints."""

    def __init__(self, record: TrialRecord, lease: Place) -> None:
        self.record, self.lease = record, lease
        self.checkpoints = record.folder / "checkpoints"
        self.notes: list[str] = []
        self._scratch = None
        if isinstance(record.folder, Path):
            folder = record.folder
        else:
            self._scratch = tempfile.TemporaryDirectory()
            folder = Path(self._scratch.name)
            self.patiently(lambda: places.copy(record.log, folder / record.log.name))
        self.log, self._metrics = folder / record.log.name, folder / record.metrics.name

    def rewind(self) -> storage.State | None:
        """The newest whole checkpoint, if any, with the metrics cut back to it."""
        return self.patiently(self._rewind)

    def _rewind(self) -> storage.State | None:
        state = None
        for path in reversed(places.children(self.record.folder) + self._saved()):
            if places.is_scratch(path):
                places.remove(path)
                if path.parent == self.checkpoints:
                    self.notes.append("A checkpoint was cut off; the one before it was used.")
        for path in reversed(self._saved()):
            try:
                state = storage.read_checkpoint(path)
                break
            except Damaged:
                self.notes.append(f"Checkpoint {path.name} is damaged; the one before it was used.")
                places.remove(path)
        if self.notes and state is None:
            self.notes = ["A checkpoint was damaged and no other was left, so it began again."]
        rows = self.record.rows()[: state["progress"]["iterations"] if state else 0]
        with places.replacing(self._metrics) as scratch:
            scratch.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return state

    def add_row(self, metrics: Metrics, training: Metrics | None = None) -> None:
        if not self._scratch:
            self._check_lease()
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        row = {"step": metrics["env_steps"], "time": time.time(), "metrics": finite}
        if training:
            row["training"] = {name: x for name, x in training.items() if math.isfinite(x)}
        # A train/ metric is NaN in an iteration that has nothing to average, which says nothing.
        if spoilt := [
            name for name in metrics if name not in finite and not name.startswith("train/")
        ]:
            row["not_finite"] = spoilt
        with places.using(self._metrics, "write"), self._metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def add_checkpoint(self, iteration: int, state: storage.State) -> None:
        def save() -> None:
            self._publish()
            storage.write_checkpoint(self.checkpoints / f"{iteration:09}.safetensors", state)
            for old in self._saved()[:-KEPT_CHECKPOINTS]:
                places.remove(old)

        self.patiently(save)

    def add_outcome(self, outcome: Outcome) -> None:
        def save() -> None:
            with places.replacing(self.record.model) as scratch:
                outcome.model.save(scratch)
            for name, figure in outcome.figures.items():
                with places.replacing(self.record.figures / f"{name}.png") as scratch:
                    figure.savefig(scratch, format="png", dpi=110)

        self.patiently(save)

    def set_status(self, status: str, **details: Any) -> None:
        def save() -> None:
            self._publish()
            self.record.set_status(status, **details)

        self.patiently(save)

    def _saved(self) -> list[Place]:
        """Oldest first."""
        return [
            path
            for path in places.children(self.checkpoints)
            if path.name.endswith((".safetensors", ".part"))
        ]

    def _publish(self) -> None:
        if self._scratch:
            places.copy(Path(self._scratch.name), self.record.folder)

    def patiently(self, use: Callable[[], Result]) -> Result:
        """A network fails now and then, so S3 gets some time to come back. A disk does not."""
        deadline = time.monotonic() + PATIENCE_SECONDS * bool(self._scratch)
        while True:
            try:
                self._check_lease()
                return use()
            except StorageError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(1)

    def _check_lease(self) -> None:
        if not places.is_file(self.lease):
            raise StorageError(
                f"the lease on {self.lease.parent.parent} is gone: another driver has taken the "
                "sweep over, or its storage was removed."
            )
