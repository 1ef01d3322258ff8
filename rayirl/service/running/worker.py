"""The Tune trainable that runs any method's trial."""

import gc
import logging
import math
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any

import ray
from ray import tune

from rayirl import places
from rayirl.algorithms.catalogue import find_method
from rayirl.algorithms.trial import Metrics, Reservation, Training
from rayirl.envs.checks import usable
from rayirl.errors import EnvError, InputError, StorageError, describe, redact
from rayirl.places import Place
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import TrialRecord
from rayirl.service.streams import sending

SOONEST_SECONDS, LATEST_SECONDS, WORK_AT_RISK, TIME_FOR_SAVING = 2, 60, 0.05, 0.03
DEATHS_WITHOUT_PROGRESS, REPORT_SECONDS = 3, 1
DIED = "its process died: it crashed, was killed, or ran out of memory."
_LOST = (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError)


@dataclass(frozen=True)
class Job:
    folder: Place
    lease: Place
    reservation: Reservation
    counts_failures: bool
    """Whether `tune.max_failures` decides on retries. Otherwise only lost processes are retried."""
    until: float = 1
    """The share of its stop at which the trial pauses, to be judged."""


@dataclass
class Report:
    """One object, since Tune would keep statistics of every number in a plain result."""

    metrics: Metrics = field(default_factory=dict)
    finishing: bool = False
    """It has reached its stop, and its final evaluation comes next."""
    ended: bool = False
    paused: bool = False
    pruned: bool = False
    began_at: int | None = None
    """In an attempt's first report, the env steps of its checkpoint."""
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    halt: str | None = None
    """Why the record cannot be written, which ends the sweep."""


class TrialWorker(tune.Trainable):
    """Restores from the record, never from Tune's own state, so a retry needs nothing from Tune."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        reservation = config["job"].reservation
        return tune.PlacementGroupFactory(reservation.bundles, reservation.strategy)

    def setup(self, config: dict[str, Any]) -> None:
        self.job: Job = config["job"]
        self.attempt: Attempt | None = None
        # Keep the trial's log for what concerns its user: RLlib warns about its own workings.
        for name in ("ray", "ray.rllib"):
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", ".*Overriding environment rllib")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            with places.using(self.job.folder, "write"):
                self.attempt = self.attempt or Attempt(self.job)
                report = self.attempt.step()
        except StorageError as error:
            report = Report(halt=str(error))
        if done := report.ended or report.paused or bool(report.halt):
            self.cleanup()
        return {"done": done, "report": report}

    def cleanup(self) -> None:
        attempt, self.attempt = self.attempt, None
        if attempt and attempt.training:
            # The result is recorded, so an env that cannot close is no loss.
            with suppress(Exception):
                attempt.training.close()


class Attempt:
    """A trial in one process, from its last checkpoint on."""

    def __init__(self, job: Job) -> None:
        self.job, self.journal = job, Journal(TrialRecord(job.folder), job.lease)
        self.training: Training | None = None
        self.progress: Metrics = {"iterations": 0, "seconds": 0.0, "env_steps": 0}
        self.latest: Metrics = {}
        self.saved_at, self.saving_took = time.monotonic(), 0.0

    def step(self) -> Report:
        report = Report()
        with self._logging():
            try:
                if self.training and self.trial.stop.reached(self.progress):
                    self._finish(self.training)
                    report.ended = True
                elif self.training or self._start(report):
                    self._train(report)
                else:
                    report.ended = True
                report.metrics = {name: x for name, x in self.latest.items() if math.isfinite(x)}
            except StorageError:
                raise
            except (Exception, SystemExit) as error:
                if hasattr(error, "ray_terminate_msg"):  # SIGTERM, as before a pre-emption.
                    raise
                print(redact(traceback.format_exc()))
                if self.job.counts_failures or isinstance(error, _LOST):
                    self.journal.set_status("running", **self.start)
                    raise RuntimeError(cause_of(error)) from None
                self.journal.set_status("failed", error=cause_of(error))
                report.ended, report.error = True, cause_of(error)
        return report

    def _start(self, report: Report) -> bool:
        """Whether there is anything left to train."""
        self.start: dict[str, Any] = {}
        record, state = self.journal.record, self.journal.rewind()
        before, trial = self.journal.patiently(lambda: (record.status(), record.trial))
        self.trial = trial
        self.progress = state["progress"] if state else self.progress
        report.began_at, report.notes = int(self.progress["env_steps"]), list(self.journal.notes)
        if state and trial.stop.reached(self.progress):  # Its process died at the very end.
            self.journal.set_status("finished", notes=state["notes"])
            return False
        deaths = before.get("deaths", 0) + 1 if before.get("began_at") == report.began_at else 0
        if deaths >= DEATHS_WITHOUT_PROGRESS and not self.job.counts_failures:
            raise EnvError(DIED)
        node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else None
        self.start = {"began_at": report.began_at, "deaths": deaths, "node": node}
        self.journal.set_status("running", **self.start)
        if trial.env:
            env, notes = usable(trial.env)
            trial = trial.model_copy(update={"env": env})
            self.journal.notes += notes
        self.training = training = _imported(find_method(trial.algorithm).training)(trial)
        if state:
            training.restore(state["training"])
        return True

    def _train(self, report: Report) -> None:
        """Quick iterations share a report, since a trial waits for the driver to take each one."""
        due = time.monotonic() + REPORT_SECONDS
        while True:
            self._iterate()
            report.finishing, report.paused = self.trial.stop.reached(self.progress), self._pauses()
            if report.finishing:
                return  # Its row waits for the final metrics.
            self.journal.add_row(self.latest)
            if report.paused:
                self._save(self.journal.notes)
                self.journal.set_status("pending")
                return
            if self._checkpoint_is_due():
                self._save(self.journal.notes)
            if time.monotonic() > due:
                return

    def _iterate(self) -> None:
        assert self.training
        seconds, began = self.progress["seconds"], time.monotonic()
        metrics = self.training.step((self.trial.stop.seconds or math.inf) - seconds)
        self.progress = {
            "iterations": self.progress["iterations"] + 1,
            "seconds": seconds + time.monotonic() - began,
            "env_steps": metrics["env_steps"],
        }
        self.latest = metrics | self.progress

    def _finish(self, training: Training) -> None:
        outcome = training.finish()
        self.journal.add_outcome(outcome)
        self.latest |= outcome.metrics
        self.journal.add_row(self.latest, outcome.training_metrics)
        self._save(notes := self.journal.notes + outcome.notes)
        self.journal.set_status("finished", notes=notes, node=self.start["node"])

    def _save(self, notes: list[str]) -> None:
        assert self.training
        began = time.monotonic()
        state = {"progress": self.progress, "notes": notes, "training": self.training.state()}
        self.journal.add_checkpoint(int(self.progress["iterations"]), state)
        self.saved_at, self.saving_took = time.monotonic(), time.monotonic() - began

    def _pauses(self) -> bool:
        return self.job.until <= self.trial.stop.share(self.progress) < 1

    def _checkpoint_is_due(self) -> bool:
        wanted = min(max(WORK_AT_RISK * self.progress["seconds"], SOONEST_SECONDS), LATEST_SECONDS)
        return time.monotonic() - self.saved_at > max(wanted, self.saving_took / TIME_FOR_SAVING)

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """What the user's env prints goes to the trial's own log."""
        with self.journal.log.open("a", 1, "utf-8", "replace") as log, sending(log, log):
            yield


@cache
def _imported(name: str) -> Any:
    """The collector would take a sixth of the import's time, on objects that last for ever."""
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def cause_of(error: BaseException) -> str:
    """One line on the error, under any wrapping by Ray."""
    while isinstance(getattr(error, "cause", None), BaseException):
        error = error.cause  # type: ignore[attr-defined]
    line = str(error) if isinstance(error, EnvError | InputError) else describe(error)
    return redact(line)[:2000]
