"""What a running trial writes to its record."""

import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from rayirl.core.training import Metrics, Outcome
from rayirl.envs.crashes import read_crash
from rayirl.errors import Damaged, StorageError
from rayirl.io import fs, storage
from rayirl.io.fs import StoragePath
from rayirl.service import janitor
from rayirl.service.experiments.secrets import mask_in_file
from rayirl.service.records.rows import Row, new_row, parse
from rayirl.service.records.trial_record import LOST_ROWS, TrialRecord

KEPT_CHECKPOINTS = 2
RETRY_SECONDS = 20

Result = TypeVar("Result")


class Journal:
    """Writes a trial's metrics, checkpoints, model and status, while its driver's lease holds.

    S3 cannot append to a file, so there the metrics and the log grow in a local folder, which is
    uploaded with each checkpoint and each change of status.
    """

    def __init__(
        self, record: TrialRecord, lease: StoragePath, secrets: Sequence[str] = ()
    ) -> None:
        self.record, self.lease, self.secrets = record, lease, secrets
        self.notes: list[str] = []
        self._scratch = None
        if isinstance(folder := record.folder, Path):
            self.crash_dump = folder / ".crash"
        else:
            temporary = os.environ.get(janitor.MARK) or tempfile.gettempdir()
            # Only a retry on the same node finds this file.
            self.crash_dump = Path(temporary, f"rayirl-{lease.name}-{record.id}.crash")
            self._scratch = tempfile.TemporaryDirectory(dir=temporary)
            folder = Path(self._scratch.name)
            self.with_retries(lambda: fs.copy(record.log, folder / record.log.name))
        self.log, self._metrics = folder / record.log.name, folder / record.metrics.name

    def rewind(self) -> storage.State:
        """Return the newest intact checkpoint, or {} if there is none, and drop any later rows.

        Damaged and half-written checkpoints are removed, and `notes` says so.
        """
        state: storage.State = {}
        for path in fs.children(self.record.folder) + fs.children(self.record.checkpoints):
            if fs.is_scratch(path):
                fs.remove(path)
                if path.parent == self.record.checkpoints:
                    self.notes.append("A checkpoint was cut off; the one before it was used.")
        for path in reversed(self._checkpoint_files()):
            try:
                state = storage.read_checkpoint(path)
                break
            except Damaged:
                self.notes.append(f"Checkpoint {path.name} is damaged; the one before it was used.")
                fs.remove(path)
        if self.notes and not state:
            self.notes = ["A checkpoint was damaged and no other was left, so it restarted."]
        iterations = state["progress"]["iterations"] if state else 0
        if len(self.truncate_rows(iterations)) < iterations:
            self.notes.append(LOST_ROWS)
        return state

    def truncate_rows(self, iterations: int) -> list[Row]:
        """Cut the metrics back to the intact rows of the first `iterations`, and return those."""
        # For S3, the local file also has the rows since the last upload.
        rows = parse(local)[0] if (local := fs.read(self._metrics)) else self.record.rows()
        kept = [row for row in rows if row["metrics"].get("iterations", 0) <= iterations]
        with fs.replacing(self._metrics) as scratch:
            scratch.write_bytes(b"".join(map(storage.to_json_line, kept)))
        return kept

    def add_row(self, metrics: Metrics, training: Metrics | None = None) -> None:
        if not self._scratch:
            self._check_lease()
        with fs.using(self._metrics, "write"), self._metrics.open("ab") as file:
            file.write(storage.to_json_line(new_row(metrics, training)))

    def add_checkpoint(self, iteration: int, state: storage.State) -> None:
        def save() -> None:
            self._flush()
            storage.write_checkpoint(self.record.checkpoints / f"{iteration:09}.safetensors", state)
            for old in self._checkpoint_files()[:-KEPT_CHECKPOINTS]:
                fs.remove(old)

        self.with_retries(save)

    def add_outcome(self, outcome: Outcome) -> None:
        """Save a finished trial's model and figures."""

        def save() -> None:
            with fs.replacing(self.record.model) as scratch:
                outcome.model.save(scratch)
            for name, figure in outcome.figures.items():
                with fs.replacing(self.record.figures / f"{name}.png") as scratch:
                    figure.savefig(scratch, format="png", dpi=110)

        self.with_retries(save)

    def set_video(self, gif: bytes | None) -> None:
        """Save a finished trial's video, or with None, remove that of an earlier model."""

        def save() -> None:
            if gif is None:
                fs.remove(self.record.video)
            else:
                with fs.replacing(self.record.video) as scratch:
                    scratch.write_bytes(gif)

        self.with_retries(save)

    def set_status(self, status: str, **details: Any) -> None:
        def save() -> None:
            self._flush()
            self.record.set_status(status, **details)
            if status == "finished":
                fs.remove(self.record.previous_result)

        self.with_retries(save)

    def cause_of_death(self) -> str | None:
        """Return what the last attempt's processes recorded of their own crash or stall."""
        return read_crash(self.crash_dump) or self.record.reported_stall()

    def clear_cause_of_death(self) -> None:
        self.crash_dump.unlink(missing_ok=True)
        self.record.report_stall(None)

    def remove_empty_dump(self) -> None:
        with suppress(OSError):
            if not self.crash_dump.stat().st_size:
                self.crash_dump.unlink()

    def _checkpoint_files(self) -> list[StoragePath]:
        """Return the paths of the checkpoints, oldest first."""
        paths = fs.children(self.record.checkpoints)
        return [path for path in paths if re.fullmatch(r"\d+\.safetensors", path.name)]

    def _flush(self) -> None:
        """Hide secrets in the log, and for S3, upload the log and the metrics."""
        if self.secrets:
            mask_in_file(self.log, self.secrets)
        if self._scratch:
            fs.copy(Path(self._scratch.name), self.record.folder)

    def with_retries(self, operation: Callable[[], Result]) -> Result:
        """Check the lease and call `operation`, which is retried for a while if S3 fails.

        A network error may pass. An error of a local disk is raised at once.
        """
        deadline = time.monotonic() + (RETRY_SECONDS if self._scratch else 0)
        while True:
            try:
                self._check_lease()
                return operation()
            except StorageError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(1)

    def _check_lease(self) -> None:
        if not fs.is_file(self.lease):
            raise StorageError(
                f"the lease on {self.lease.parent.parent} is gone: another driver has taken the "
                "sweep over, or its storage was removed."
            )
