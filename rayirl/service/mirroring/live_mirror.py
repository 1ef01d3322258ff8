"""Keeps the MLflow mirror up to date from a thread, so that training never waits for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rayirl.errors import StorageError
from rayirl.service.mirroring import tracking
from rayirl.service.records.record import SweepRecord

if TYPE_CHECKING:
    from rayirl.service.mirroring.mirror import Mirror

SYNC_SECONDS = 4


class LiveMirror:
    """Syncs a running sweep to MLflow. Use it under `tracking.mlflow_settings`.

    `replaces` is the uid of an overwritten sweep, whose runs are to be deleted. If `on` is false,
    nothing is sent. No error is raised: `problem` says why the last sync failed.
    """

    def __init__(
        self, record: SweepRecord, say: Callable[[str], None], replaces: str | None, on: bool = True
    ) -> None:
        self.record, self.say, self.replaces, self.on = record, say, replaces, on
        self.problem: str | None = None
        self._mirror: Mirror | None = None
        self._changed: set[str] = set()
        self._stopping = threading.Event()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Sync the trials that are marked as `changed` from a thread, during the block."""
        thread = threading.Thread(target=self._follow, name="mlflow-mirror", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()

    def changed(self, trial_id: str) -> None:
        """Mark a trial for the next sync."""
        self._changed.add(trial_id)

    def finish(self) -> None:
        """Sync every trial and close the runs, once the trials have stopped."""
        self._sync(list(self.record.trials), live=False)

    def _follow(self) -> None:
        warned = False
        while self.on and not self._stopping.is_set():
            changed = [self._changed.pop() for _ in range(len(self._changed))]
            self._sync(changed, live=True)
            if self.problem:
                self._changed.update(changed)
                if not warned:
                    self.say(f"{self.problem}. Training continues, and the mirror will catch up.")
                warned = True
            self._stopping.wait(SYNC_SECONDS)

    def _sync(self, trial_ids: list[str], live: bool) -> None:
        if not self.on:
            self.problem = "Neither the cluster nor your machine set MLFLOW_TRACKING_URI"
            return
        from rayirl.service.mirroring.mirror import Mirror

        try:
            self._mirror = self._mirror or Mirror(self.record)
            if self.replaces:
                self._mirror.delete_runs(self.replaces)
                self.replaces = None
            self.problem = self._mirror.sync(trial_ids, live)
        except StorageError as error:
            self.problem = f"The mirror {error}".rstrip(".")
        except Exception as error:
            # A call may have taken effect though it failed, so query the store again next time.
            self._mirror, self.problem = None, tracking.describe_error(error)
