"""Ray Tune places, runs and retries the trials of a record."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import ray
from ray import tune
from ray.tune.search import Searcher

from rayirl.errors import StorageError
from rayirl.io.fs import StoragePath
from rayirl.io.s3 import outlasting_outages
from rayirl.service.embedded_ray import scratch_folder, without_ray_notices
from rayirl.service.experiments.secrets import secret_values
from rayirl.service.privacy import environment
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running.attempt import DIED, Job, TrialUpdate, cause_of
from rayirl.service.running.executors import OnReport
from rayirl.service.running.scheduler import Scheduler
from rayirl.service.running.worker import TrialWorker

MAX_LOST_WORKERS = 30  # A worker gives up sooner on a trial that makes no progress.
PENDING_TRIALS, SILENT_SECONDS = 200, 10
_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


def run_trials(
    record: SweepRecord, trials: Sequence[TrialRecord], lease: StoragePath, on_report: OnReport
) -> None:
    """Raises a StorageError, once every trial has stopped, if one could not write its record."""
    with outlasting_outages():
        scheduler = Scheduler(
            record, trials, lambda id: on_report(id, TrialUpdate(ended=True, pruned=True))
        )
    settings, relay = record.experiment.tune, _Relay(record, scheduler, on_report)
    retries, cpus = settings.max_failures, ray.cluster_resources().get("CPU", 1)
    # Pending trials make a cluster grow, but a searcher does best with the latest results.
    pending = cpus if settings.searcher else max(1.1 * cpus, PENDING_TRIALS)
    variables = _TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(math.ceil(pending))}
    with environment(variables), scratch_folder() as scratch, without_ray_notices():
        tune.Tuner(
            TrialWorker,
            tune_config=tune.TuneConfig(
                search_alg=_Turns(relay, lease),
                num_samples=-1,
                max_concurrent_trials=settings.max_concurrent,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
                verbose=0,
                callbacks=[relay],
                stop=relay,
                failure_config=tune.FailureConfig(MAX_LOST_WORKERS if retries is None else retries),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if relay.halt:
        raise StorageError(relay.halt)


class _Unsaved:
    """Tune pickles and copies what it is given, for a `restore` that we never use."""

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _Relay(_Unsaved, tune.Callback, tune.Stopper):
    """Brings what comes of each turn back to the scheduler and the driver."""

    def __init__(self, record: SweepRecord, scheduler: Scheduler, on_report: OnReport) -> None:
        self.record, self.scheduler, self.on_report = record, scheduler, on_report
        self.halt: str | None = None
        self.heard_from: dict[str, float] = {}
        """When each running trial last reported, or was asked after."""
        self.stalls: dict[str, str | None] = {}

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self.halt)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any
    ) -> None:
        self._relay(trial, lambda _: result["report"])

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.heard_from[trial.config["job"].folder.name] = time.monotonic()

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """Pass on what the watchdogs of silent trials have recorded."""
        for id, then in list(self.heard_from.items()):
            if time.monotonic() > then + SILENT_SECONDS:
                self.heard_from[id] = time.monotonic()
                with suppress(StorageError):
                    stall = self.record.trials[id].reported_stall()
                    if stall and stall != self.stalls.get(id):
                        self.on_report(id, TrialUpdate(notes=[stall]))
                    self.stalls[id] = stall

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        def fail(record: TrialRecord) -> TrialUpdate:
            job = trial.config["job"]
            journal = Journal(record, job.lease, secret_values(job.secret_names, os.environ))
            recorded = record.status().get("cause", DIED)
            cause = recorded if recorded != DIED else journal.cause_of_death() or DIED
            if cause == DIED and getattr(error := trial.get_pickled_error(), "cause", None):
                cause = cause_of(error).removeprefix("RuntimeError: ")  # Before it could record.
            journal.forget_death()
            journal.set_status("failed", error=cause)
            return TrialUpdate(ended=True, error=cause)

        self._relay(trial, fail)

    def _relay(self, trial: Any, report_on: Callable[[TrialRecord], TrialUpdate]) -> None:
        record = self.record.trials[trial.config["job"].folder.name]
        with self.halting():
            report = report_on(record)
            self.halt = self.halt or report.halt
            self.on_report(record.id, report)
            self.heard_from[record.id] = time.monotonic()
            if report.ended or report.paused:
                del self.heard_from[record.id]
                self.scheduler.stopped(record, report.paused)

    @contextmanager
    def halting(self) -> Iterator[None]:
        try:
            with outlasting_outages():
                yield
        except StorageError as error:
            self.halt = self.halt or str(error)


class _Turns(_Unsaved, Searcher):
    """A paused trial ends for Tune, and goes on as a new one.

    A TrialScheduler could pause it only through Tune's own checkpoints.
    """

    def __init__(self, relay: _Relay, lease: StoragePath) -> None:
        super().__init__()
        self.relay, self.lease = relay, lease

    def suggest(self, trial_id: str) -> Any:
        relay = self.relay
        with relay.halting():
            if turn := not relay.halt and relay.scheduler.next():
                record, until = turn
                return {"job": Job.of(relay.record, record, self.lease, until)}
        return Searcher.FINISHED if relay.halt or relay.scheduler.is_over else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The relay has told the scheduler."""

    def save(self, checkpoint_path: str) -> None:
        """The record holds its state."""
