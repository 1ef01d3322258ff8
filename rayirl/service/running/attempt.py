"""A trial in one process, from its last checkpoint on. Nothing here needs Tune."""

import gc
import math
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any

import ray

from rayirl.core.catalogue import find_algorithm
from rayirl.core.resources import Reservation
from rayirl.core.training import Budget, Metrics, Training
from rayirl.envs.checks import usable
from rayirl.envs.conforming import is_sigterm
from rayirl.envs.crashes import is_stall
from rayirl.envs.watchdog import Limits, Watchdog, deadline_in, unwatched
from rayirl.errors import EnvError, InputError, StorageError, describe, redact
from rayirl.io.fs import StoragePath
from rayirl.io.storage import State
from rayirl.service.experiments.secrets import hide, secret_values
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running import spaces
from rayirl.service.streams import sending

SOONEST_SECONDS, LATEST_SECONDS, WORK_AT_RISK, TIME_FOR_SAVING = 2, 60, 0.05, 0.03
DEATHS_WITHOUT_PROGRESS, REPORT_SECONDS = 3, 1
DIED = "its process died: it crashed, exited, was killed, or ran out of memory."
_LOST = (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError)


@dataclass(frozen=True)
class Job:
    folder: StoragePath
    lease: StoragePath
    reservation: Reservation
    counts_failures: bool
    """Whether `tune.max_failures` decides on retries. Otherwise only lost processes are retried."""
    until: float = 1
    """The share of its stop at which the trial pauses, to be judged."""
    stall_seconds: float | None = None
    secret_names: tuple[str, ...] = ()
    """The variables whose values must stay out of its log and its error."""

    @classmethod
    def of(
        cls, sweep: SweepRecord, trial: TrialRecord, lease: StoragePath, until: float = 1
    ) -> "Job":
        reservation = find_algorithm(trial.stored.algorithm).reserve(trial.stored.resources)
        tune, names = sweep.experiment.tune, tuple(sweep.experiment.runtime.env_vars)
        counts_failures = bool(tune.max_failures)
        return cls(
            trial.folder, lease, reservation, counts_failures, until, tune.stall_seconds, names
        )


@dataclass
class TrialUpdate:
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


class Attempt:
    def __init__(self, job: Job) -> None:
        self.job, self.secrets = job, secret_values(job.secret_names, os.environ)
        self.journal = Journal(TrialRecord(job.folder), job.lease, self.secrets)
        self.training: Training | None = None
        self.progress: Metrics = {"iterations": 0, "seconds": 0.0, "env_steps": 0}
        self.latest: Metrics = {}
        self.start: dict[str, Any] = {}
        self.saved_at, self.saving_took = time.monotonic(), 0.0
        self._watching = ExitStack()

    def step(self) -> TrialUpdate:
        report = TrialUpdate()
        with self._logging():
            try:
                if not (self.training or self._start(report)):
                    report.ended = True
                elif self.trial.stop.reached(self.progress):
                    self._finish()
                    report.ended = True
                else:
                    self._train(report)
                report.metrics = {name: x for name, x in self.latest.items() if math.isfinite(x)}
            except StorageError:
                raise
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                if is_sigterm(error):
                    raise
                report.ended, report.error = True, self._fail(error)
        return report

    def close(self) -> None:
        """Release the envs and the actors of an attempt that has ended, paused or been stopped."""
        self._close_training()
        self._watching.close()

    def _fail(self, error: BaseException) -> str:
        """Record the failure and return its cause, or raise so that Tune retries the trial."""
        print(hide(redact(traceback.format_exc()), self.secrets))
        is_lost = isinstance(error, _LOST)
        cause = hide(DIED if is_lost else cause_of(error), self.secrets)
        if self.job.counts_failures or is_lost:
            self.journal.set_status("running", **self.start, cause=cause)
            raise RuntimeError(cause) from None
        self.journal.set_status("failed", error=cause)
        self.journal.record.report_stall(None)
        return cause

    def _start(self, report: TrialUpdate) -> bool:
        """Restore the training from the record, and return whether any work is left."""
        journal, record = self.journal, self.journal.record
        state = journal.rewind()
        self.trial = trial = journal.with_retries(lambda: record.trial)
        self.progress = state["progress"] if state else self.progress
        report.began_at, report.notes = int(self.progress["env_steps"]), list(journal.notes)
        if state and trial.stop.reached(self.progress):
            if journal.with_retries(record.has_intact_result):  # Its process died at the very end.
                journal.set_status("finished", notes=state["notes"])
                return False
            self.latest = state.get("latest") or self.progress
        self._count_death(report.began_at)
        self._watch(state.get("slowest_call", 0.0) if state else 0.0)
        if trial.env:
            env, notes = usable(trial.env)
            trial = trial.model_copy(update={"env": env})
            journal.notes += notes
            self._hold_spaces(spaces.spaces_of(env), state)
        with unwatched():
            training_class = _imported(find_algorithm(trial.algorithm).training)
        self.training = training = training_class(trial)
        if state:
            training.restore(state["training"])
        return True

    def _count_death(self, began_at: int) -> None:
        """Mark the trial as running, or raise if the attempts before show that it cannot run."""
        before = self.journal.with_retries(self.journal.record.status)
        cause = (
            self.journal.with_retries(self.journal.cause_of_death) if "deaths" in before else None
        )
        self.journal.forget_death()
        deaths = before.get("deaths", 0) + 1 if before.get("began_at") == began_at else 0
        if not self.job.counts_failures and (is_stall(cause) or deaths >= DEATHS_WITHOUT_PROGRESS):
            raise EnvError(cause or DIED)
        node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else None
        self.start = {"began_at": began_at, "deaths": deaths, "node": node}
        self.journal.set_status("running", **self.start)

    def _watch(self, slowest_call: float) -> None:
        stop, journal = self.trial.stop, self.journal
        deadline = deadline_in(stop.seconds and stop.seconds - self.progress["seconds"])
        report = journal.record.report_stall
        limits = Limits(report, self.job.stall_seconds, deadline, journal.crash_dump, slowest_call)
        self._watching.callback(journal.remove_empty_dump)
        self.watchdog = self._watching.enter_context(Watchdog(limits))

    def _hold_spaces(self, found: spaces.Spaces, state: State | None) -> None:
        """Record the env's spaces, or check them against those of the checkpoint."""
        use = spaces.check_spaces if state else spaces.record_spaces
        self.journal.with_retries(lambda: use(self.journal.record, found))

    def _train(self, report: TrialUpdate) -> None:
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
        metrics = self.training.step(Budget.of(self.trial.stop, seconds))
        self.progress = {
            "iterations": self.progress["iterations"] + 1,
            "seconds": seconds + time.monotonic() - began,
            **{clock: metrics[clock] for clock in find_algorithm(self.trial.algorithm).clocks},
        }
        self.latest = metrics | self.progress

    def _finish(self) -> None:
        assert self.training
        outcome = self.training.finish()
        self.journal.add_outcome(outcome)
        self.journal.keep_rows(int(self.progress["iterations"]) - 1)
        self.journal.add_row(self.latest | outcome.metrics, outcome.training_metrics)
        self._save(notes := self.journal.notes + outcome.notes)
        self.latest |= outcome.metrics
        notes += self._close_training()
        self.journal.set_status("finished", notes=notes, node=self.start["node"])

    def _close_training(self) -> list[str]:
        """Close it, and return a note on an env that fails to: that costs no result."""
        training, self.training = self.training, None
        try:
            if training:
                training.close()
        except Exception as error:
            return [hide(f"After the trial had finished, {cause_of(error)}", self.secrets)]
        return []

    def _save(self, notes: list[str]) -> None:
        assert self.training
        began = time.monotonic()
        state: State = {"progress": self.progress, "latest": self.latest, "notes": notes}
        state["slowest_call"] = self.watchdog.limits.slowest
        state["training"] = self.training.state()
        with unwatched():
            self.journal.add_checkpoint(int(self.progress["iterations"]), state)
        self.saved_at, self.saving_took = time.monotonic(), time.monotonic() - began

    def _pauses(self) -> bool:
        return self.job.until <= self.trial.stop.fraction_done(self.progress) < 1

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
    """The error in words, under any wrapping by Ray."""
    while isinstance(getattr(error, "cause", None), BaseException):
        error = error.cause  # type: ignore[attr-defined]
    line = str(error) if isinstance(error, EnvError | InputError) else describe(error)
    return redact(line)[:2000]
