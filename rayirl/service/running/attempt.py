"""One attempt at a trial: it trains in this process from the last checkpoint, without Tune."""

import gc
import math
import os
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name

import ray
from ray.exceptions import ObjectLostError, RayActorError, RayTaskError

from rayirl.core.resources import Reservation
from rayirl.core.training import Budget, Metrics, Training, step_of
from rayirl.core.trial import Trial
from rayirl.envs.checks import checked_spec
from rayirl.envs.crashes import is_stall
from rayirl.envs.watchdog import Limits, Watchdog, deadline_in, unwatched
from rayirl.errors import EnvError, InputError, StorageError, describe, redact
from rayirl.io.fs import StoragePath
from rayirl.io.storage import State
from rayirl.service import machine
from rayirl.service.experiments.experiment import Tune
from rayirl.service.experiments.secrets import mask, secret_values
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running import env_checks, video
from rayirl.service.running.scheduler import TrialUpdate
from rayirl.service.streams import redirect_output

MIN_CHECKPOINT_SECONDS, MAX_CHECKPOINT_SECONDS = 2, 60
WORK_AT_RISK, MAX_SAVE_OVERHEAD = 0.05, 0.03
"""Fractions of the training time: what a crash may lose, and what saving checkpoints may take."""
USUAL_SAVE_OVERHEAD, CHEAP_DELAY_SECONDS = 0.005, 10
"""Saving takes only this fraction, where checkpoints so many seconds apart are enough for that."""
MAX_DEATHS_WITHOUT_PROGRESS = 3
REPORT_SECONDS = 1
DIED = "its process died: it crashed, exited, was killed, or ran out of memory."


@dataclass(frozen=True)
class Job:
    """What a worker needs to run a trial."""

    folder: StoragePath
    lease: StoragePath
    reservation: Reservation
    tune: Tune
    secret_names: tuple[str, ...]
    """The environment variables whose values must stay out of the trial's log and its error."""
    until: float
    """The fraction of the stop at which the trial pauses, to be scored by the scheduler."""
    report_seconds: float = 0
    """The least time between its reports of progress to the driver."""

    @classmethod
    def of(
        cls, sweep: SweepRecord, trial: TrialRecord, lease: StoragePath, until: float = 1
    ) -> "Job":
        reservation = trial.stored.spec.reserve(trial.stored.resources)
        names = tuple(sweep.experiment.runtime.env_vars)
        return cls(trial.folder, lease, reservation, sweep.experiment.tune, names, until)

    def journal(self) -> Journal:
        """Open the trial's record for writing, with the secrets that this process must hide."""
        secrets = secret_values(self.secret_names, os.environ)
        return Journal(TrialRecord(self.folder), self.lease, secrets)


class Attempt:
    """Restores a trial, trains it, saves its checkpoints, and records how it ended."""

    def __init__(self, job: Job) -> None:
        self.job, self.journal = job, job.journal()
        self.training: Training | None = None
        self.progress: Metrics = {
            "iterations": 0,
            "seconds": 0.0,
            "cpu_seconds": 0.0,
            "env_steps": 0,
        }
        """The counts that a `Stop` can limit, and the CPU time."""
        self.latest: Metrics = {}
        self.status_details: dict[str, object] = {}
        self.saved_at, self.save_time = time.monotonic(), 0.0
        self._watchdog_stack = ExitStack()

    def step(self) -> TrialUpdate:
        """Train for about `REPORT_SECONDS`, or run the final evaluation once the stop is reached.

        Whatever the env or the algorithm prints goes to the trial's log.
        """
        update = TrialUpdate()
        with self.journal.log.open("a", 1, "utf-8", "replace") as log, redirect_output(log, log):
            try:
                if not (self.training or self._start(update)):
                    update.ended = True
                elif self.trial.stop.reached(self.progress):
                    self._finish()
                    update.ended = True
                else:
                    self._train(update)
                update.metrics = {name: x for name, x in self.latest.items() if math.isfinite(x)}
            except StorageError:
                raise
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                update.ended, update.error = True, self._fail(error)
        return update

    def close(self) -> None:
        """Release the envs and the actors of an attempt that has ended, paused or been stopped."""
        self._close_training()
        self._watchdog_stack.close()

    def _fail(self, error: BaseException) -> str:
        """Record the failure and return its cause, or raise so that Tune retries the trial.

        A lost process is always retried, and any other error only under `tune.max_failures`.
        """
        print(mask(redact(traceback.format_exc()), self.journal.secrets))
        is_lost = isinstance(error, RayActorError | ObjectLostError)
        cause = mask(DIED if is_lost else cause_of(error), self.journal.secrets)
        if self.job.tune.max_failures or is_lost:
            self.journal.set_status("running", **self.status_details, cause=cause)
            raise RuntimeError(cause) from None
        self.journal.set_status("failed", error=cause)
        self.journal.record.report_stall(None)
        return cause

    def _start(self, update: TrialUpdate) -> bool:
        """Restore the training from the record, and return whether any work is left."""
        journal, record = self.journal, self.journal.record
        state = journal.with_retries(journal.rewind)
        self.trial = trial = journal.with_retries(lambda: record.trial)
        self.progress = state.get("progress", self.progress)
        update.began_at, update.notes = int(step_of(self.progress)), list(journal.notes)
        if trial.stop.reached(self.progress):
            if journal.with_retries(record.has_intact_result):  # Its process died at the very end.
                journal.set_status("finished", notes=state["notes"])
                return False
            self.latest = state.get("latest") or self.progress
        self._mark_running(update.began_at)
        self._start_watchdog(state.get("slowest_call", 0.0))
        if trial.env:
            env_spec, notes = checked_spec(trial.env)
            trial = trial.model_copy(update={"env": env_spec})
            journal.notes += notes
            spaces = env_checks.spaces_of(env_spec)
            check_or_record = env_checks.check_spaces if state else env_checks.record_spaces
            journal.with_retries(lambda: check_or_record(record, spaces))
        with unwatched():
            training_class = _import_training(trial.spec.training)
        self.training = training = training_class(trial)
        if state:
            training.restore(state["training"])
        return True

    def _mark_running(self, start_steps: int) -> None:
        """Mark the trial as running, unless the earlier attempts show that it cannot run.

        Raises an EnvError if the last one stalled, or if several in a row have died without
        getting beyond the checkpoint at `start_steps`.
        """
        journal = self.journal
        previous = journal.with_retries(journal.record.status)
        cause = journal.with_retries(journal.cause_of_death) if "deaths" in previous else None
        journal.clear_cause_of_death()
        deaths = previous.get("deaths", 0) + 1 if previous.get("began_at") == start_steps else 0
        cannot_run = is_stall(cause) or deaths >= MAX_DEATHS_WITHOUT_PROGRESS
        if cannot_run and not self.job.tune.max_failures:
            raise EnvError(cause or DIED)
        node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else None
        self.status_details = {"began_at": start_steps, "deaths": deaths, "node": node}
        journal.set_status("running", **self.status_details)

    def _start_watchdog(self, slowest_call: float) -> None:
        stop, journal = self.trial.stop, self.journal
        deadline = deadline_in(stop.seconds and stop.seconds - self.progress["seconds"])
        report, stall_seconds = journal.record.report_stall, self.job.tune.stall_seconds
        limits = Limits(report, stall_seconds, deadline, journal.crash_dump, slowest_call)
        self._watchdog_stack.callback(journal.remove_empty_dump)
        self.watchdog = self._watchdog_stack.enter_context(Watchdog(limits))

    def _train(self, update: TrialUpdate) -> None:
        """Run iterations for `REPORT_SECONDS`, or until the trial reaches its rung or its stop.

        `update` is the progress message for the driver, which several quick iterations share.
        """
        due = time.monotonic() + REPORT_SECONDS
        while True:
            self._run_iteration()
            done = self.trial.stop.fraction_done(self.progress)
            update.finishing, update.paused = done >= 1, self.job.until <= done < 1
            if update.finishing:
                return  # `_finish` writes this iteration's row, with the final metrics.
            self.journal.add_row(self.latest)
            if update.paused or self._checkpoint_is_due():
                self._save(self.journal.notes)
            if update.paused:
                self.journal.set_status("pending")
            if update.paused or time.monotonic() > due:
                return

    def _run_iteration(self) -> None:
        assert self.training
        seconds, began = self.progress["seconds"], time.monotonic()
        # Other processes' CPU time is not known, nor that before a checkpoint which lacks it.
        cpu_seconds = self.progress.get("cpu_seconds", math.nan) - machine.cpu_seconds()
        metrics = self.training.step(Budget.of(self.trial.stop, seconds))
        cpu_seconds += machine.cpu_seconds()
        is_known = len(self.job.reservation.bundles) == 1 and math.isfinite(cpu_seconds)
        self.progress = {
            "iterations": self.progress["iterations"] + 1,
            "seconds": seconds + time.monotonic() - began,
            **({"cpu_seconds": cpu_seconds} if is_known else {}),
            **{clock: metrics[clock] for clock in self.trial.spec.clocks},
        }
        self.latest = metrics | self.progress

    def _finish(self) -> None:
        """Run the final evaluation, and record the model, the last row and the last checkpoint."""
        assert self.training
        outcome = self.training.finish()
        self.journal.add_outcome(outcome)
        video_notes = self._add_video() if self.trial.evaluation.video else []
        self.journal.truncate_rows(int(self.progress["iterations"]) - 1)
        self.journal.add_row(self.latest | outcome.metrics, outcome.training_metrics)
        self._save(notes := self.journal.notes + outcome.notes + video_notes)
        self.latest |= outcome.metrics
        notes += self._close_training()
        self.journal.set_status("finished", notes=notes, node=self.status_details["node"])

    def _add_video(self) -> list[str]:
        """Record an episode of the exported model, or return a note on why that failed."""
        gif, notes = video.record(self.trial, self.journal.record.model)
        self.journal.set_video(gif)
        return [mask(note, self.journal.secrets) for note in notes]

    def _close_training(self) -> list[str]:
        """Close the training. An error in that is returned as a note, since the result is safe."""
        training, self.training = self.training, None
        try:
            if training:
                training.close()
        except Exception as error:
            return [mask(f"After the trial had finished, {cause_of(error)}", self.journal.secrets)]
        return []

    def _save(self, notes: list[str]) -> None:
        """Write a checkpoint."""
        assert self.training
        began = time.monotonic()
        state: State = {"progress": self.progress, "latest": self.latest, "notes": notes}
        state["slowest_call"] = self.watchdog.limits.slowest
        state["training"] = self.training.state()
        with unwatched():
            self.journal.add_checkpoint(int(self.progress["iterations"]), state)
        self.saved_at, self.save_time = time.monotonic(), time.monotonic() - began

    def _checkpoint_is_due(self) -> bool:
        cheap_delay = min(self.save_time / USUAL_SAVE_OVERHEAD, CHEAP_DELAY_SECONDS)
        interval = max(WORK_AT_RISK * self.progress["seconds"], cheap_delay)
        interval = min(max(interval, MIN_CHECKPOINT_SECONDS), MAX_CHECKPOINT_SECONDS)
        return time.monotonic() > self.saved_at + max(interval, self.save_time / MAX_SAVE_OVERHEAD)


@cache
def _import_training(name: str) -> Callable[[Trial], Training]:
    """Import a `Training` class with the garbage collector switched off.

    Collections would take a sixth of the import's time, on objects that are never freed.
    """
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def cause_of(error: BaseException) -> str:
    """Describe an error for the user, without the wrapping that Ray adds to a remote one."""
    while isinstance(error, RayTaskError):
        error = error.cause
    line = str(error) if isinstance(error, EnvError | InputError) else describe(error)
    return redact(line)[:2000]
