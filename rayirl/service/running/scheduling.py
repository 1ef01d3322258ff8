"""Ray Tune places, runs and retries the trials of a record."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import ray
from ray import tune
from ray.tune.search import Searcher

from rayirl.algorithms.catalogue import find_method
from rayirl.errors import StorageError
from rayirl.places import Place
from rayirl.service.privacy import environment
from rayirl.service.records.journal import Journal
from rayirl.service.records.record import SweepRecord, TrialRecord
from rayirl.service.running.agenda import Agenda
from rayirl.service.running.worker import DIED, Job, Report, TrialWorker, cause_of

MOST_LOST_WORKERS = 30  # A worker gives up sooner on a trial that makes no progress.
PENDING_TRIALS = 200
_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}

OnReport = Callable[[str, Report], None]


def run_trials(
    record: SweepRecord, trials: Sequence[TrialRecord], lease: Place, on_report: OnReport
) -> None:
    """Raises a StorageError, once every trial has stopped, if one could not write its record."""
    agenda = Agenda(record, trials, lambda id: on_report(id, Report(ended=True, pruned=True)))
    settings, relay = record.experiment.tune, _Relay(record, agenda, on_report)
    retries, cpus = settings.max_failures, ray.cluster_resources().get("CPU", 1)
    # Pending trials make a cluster grow, but a searcher does best with the latest results.
    pending = cpus if settings.searcher else max(1.1 * cpus, PENDING_TRIALS)
    variables = _TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(math.ceil(pending))}
    with environment(variables), tempfile.TemporaryDirectory() as scratch:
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
                failure_config=tune.FailureConfig(
                    MOST_LOST_WORKERS if retries is None else retries
                ),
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
    """Brings what comes of each turn back to the agenda and the driver."""

    def __init__(self, record: SweepRecord, agenda: Agenda, on_report: OnReport) -> None:
        self.record, self.agenda, self.on_report = record, agenda, on_report
        self.halt: str | None = None

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self.halt)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any
    ) -> None:
        self._relay(trial, lambda _: result["report"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        def fail(record: TrialRecord) -> Report:
            error = trial.get_pickled_error()
            raised = getattr(error, "cause", None)
            cause = cause_of(error).removeprefix("RuntimeError: ") if raised else DIED
            Journal(record, trial.config["job"].lease).set_status("failed", error=cause)
            return Report(ended=True, error=cause)

        self._relay(trial, fail)

    def _relay(self, trial: Any, report_on: Callable[[TrialRecord], Report]) -> None:
        record = self.record.trials[trial.config["job"].folder.name]
        with self.halting():
            report = report_on(record)
            self.halt = self.halt or report.halt
            self.on_report(record.id, report)
            if report.ended or report.paused:
                self.agenda.stopped(record, report.paused)

    @contextmanager
    def halting(self) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            self.halt = self.halt or str(error)


class _Turns(_Unsaved, Searcher):
    """A paused trial ends for Tune, and goes on as a new one.

    A TrialScheduler could pause it only through Tune's own checkpoints.
    """

    def __init__(self, relay: _Relay, lease: Place) -> None:
        super().__init__()
        self.relay, self.lease = relay, lease

    def suggest(self, trial_id: str) -> Any:
        relay = self.relay
        with relay.halting():
            if turn := not relay.halt and relay.agenda.next():
                record, until = turn
                reservation = find_method(record.stored.algorithm).reserve(record.stored.resources)
                counts_failures = bool(relay.record.experiment.tune.max_failures)
                return {"job": Job(record.folder, self.lease, reservation, counts_failures, until)}
        return Searcher.FINISHED if relay.halt or relay.agenda.is_over else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The relay has told the agenda."""

    def save(self, checkpoint_path: str) -> None:
        """The record holds its state."""
