"""The executor in which Ray Tune places, runs and retries the trials."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

import ray
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from rayirl.errors import StorageError
from rayirl.io.fs import StoragePath
from rayirl.io.s3 import retrying_outages
from rayirl.service.embedded_ray import scratch_folder, without_ray_notices
from rayirl.service.privacy import environment
from rayirl.service.running.attempt import DIED, Job, cause_of
from rayirl.service.running.scheduler import Scheduler, TrialUpdate
from rayirl.service.running.worker import TrialWorker

MAX_LOST_WORKERS = 30
"""The default limit on a trial's retries. An `Attempt` gives up sooner if there is no progress."""
PENDING_TRIALS = 200
SILENT_SECONDS = 10
"""A trial whose report is so late is checked for a stall."""
REPORTS_PER_SECOND = 20
"""Of all trials together. The driver can handle about five times as many."""
_TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


def run_trials(scheduler: Scheduler, lease: StoragePath) -> None:
    """Run the scheduler's trials on Tune.

    If one cannot write its record, all are stopped, and a StorageError is raised.
    """
    settings = scheduler.record.experiment.tune
    retries, cpus = settings.max_failures, ray.cluster_resources().get("CPU", 1)
    trials = len(scheduler.dispatched) + scheduler.proposer.trials_left
    callback = _Callback(scheduler, min(trials, cpus, settings.max_concurrent or math.inf))
    # Pending trials make a cluster grow, but a searcher does best with the latest results.
    pending = cpus if settings.searcher else max(1.1 * cpus, PENDING_TRIALS)
    variables = _TUNE_VARIABLES | {"TUNE_MAX_PENDING_TRIALS_PG": str(math.ceil(pending))}
    with environment(variables), scratch_folder() as scratch, without_ray_notices():
        tune.Tuner(
            TrialWorker,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(callback, lease),
                num_samples=-1,
                max_concurrent_trials=settings.max_concurrent,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
                verbose=0,
                callbacks=[callback],
                stop=callback,
                failure_config=tune.FailureConfig(MAX_LOST_WORKERS if retries is None else retries),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if callback.halt:
        raise StorageError(callback.halt)


class _Unsaved:
    """Opts out of the pickling and copying that Tune does for `Tuner.restore`, which is unused."""

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _Callback(_Unsaved, tune.Callback, tune.Stopper):
    """Passes the workers' updates to the scheduler, and stops Tune if the storage fails."""

    def __init__(self, scheduler: Scheduler, slots: float) -> None:
        """`slots` is the number of trials that are expected to run at once."""
        self.scheduler, self.slots = scheduler, slots
        self.halt: str | None = None
        """The storage error that ends the sweep."""
        self.last_checked: dict[str, float] = {}
        """When each running trial last sent an update, or was checked for a stall."""
        self.stalls: dict[str, str | None] = {}

    @property
    def report_seconds(self) -> float:
        """The time between a trial's reports, which grows with the number that are running."""
        return max(self.slots, len(self.last_checked)) / REPORTS_PER_SECOND

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self.halt)

    def on_trial_start(self, trial: Trial, **_: Any) -> None:
        self.last_checked[trial.config["job"].folder.name] = time.monotonic()

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **_: Any) -> None:
        with self.halting_on_storage_errors():
            self._forward(trial.config["job"], result["report"])

    def on_step_end(self, **_: Any) -> None:
        """Pass on any stall that the watchdog of a silent trial has recorded."""
        late = time.monotonic() - self.report_seconds - SILENT_SECONDS
        for id, checked in list(self.last_checked.items()):
            if checked < late:
                self.last_checked[id] = time.monotonic()
                with suppress(StorageError):
                    stall = self.scheduler.record.trials[id].reported_stall()
                    if stall and stall != self.stalls.get(id):
                        self.scheduler.receive(id, TrialUpdate(notes=[stall]))
                    self.stalls[id] = stall

    def on_trial_error(self, trial: Trial, **_: Any) -> None:
        """Record the failure of a trial that Tune has stopped retrying."""
        with self.halting_on_storage_errors():
            journal = trial.config["job"].journal()
            recorded = journal.record.status().get("cause", DIED)
            cause = recorded if recorded != DIED else journal.cause_of_death() or DIED
            if cause == DIED and isinstance(error := trial.get_pickled_error(), RayTaskError):
                cause = cause_of(error).removeprefix("RuntimeError: ")  # It was not recorded.
            journal.clear_cause_of_death()
            journal.set_status("failed", error=cause)
            self._forward(trial.config["job"], TrialUpdate(ended=True, error=cause))

    def _forward(self, job: Job, update: TrialUpdate) -> None:
        self.halt = self.halt or update.halt
        self.last_checked[job.folder.name] = time.monotonic()
        if update.ended or update.paused:
            del self.last_checked[job.folder.name]
        self.scheduler.receive(job.folder.name, update)

    @contextmanager
    def halting_on_storage_errors(self) -> Iterator[None]:
        """Wait out a short outage of the storage, and halt the sweep on any other StorageError."""
        try:
            with retrying_outages():
                yield
        except StorageError as error:
            self.halt = self.halt or str(error)


class _Searcher(_Unsaved, Searcher):
    """Gives Tune the scheduler's next trial.

    A paused trial ends for Tune, and later starts as a new one. Tune's own `TrialScheduler` could
    pause a trial only through Tune's checkpoints.
    """

    def __init__(self, callback: _Callback, lease: StoragePath) -> None:
        super().__init__()
        self.callback, self.lease = callback, lease

    def suggest(self, trial_id: str) -> dict[str, Job] | str | None:
        scheduler = self.callback.scheduler
        with self.callback.halting_on_storage_errors():
            if not self.callback.halt and (work := scheduler.next()):
                trial, until = work
                job = Job.of(scheduler.record, trial, self.lease, until)
                return {"job": replace(job, report_seconds=self.callback.report_seconds)}
        return Searcher.FINISHED if self.callback.halt or scheduler.is_over else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, since the callback has already told the scheduler."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing, since the scheduler's state is in the record."""
