"""Ray Tune places, runs and retries the trials of a record."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from ray import tune

from rayirl.algorithms.catalogue import find_method
from rayirl.errors import StorageError
from rayirl.places import Place
from rayirl.service.journal import Journal
from rayirl.service.privacy import environment
from rayirl.service.record import SweepRecord, TrialRecord
from rayirl.service.worker import DIED, Job, Report, TrialWorker, cause_of

MOST_LOST_WORKERS = 30  # A worker gives up sooner on a trial that makes no progress.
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
    settings, relay = record.experiment.tune, _Relay(record, on_report)
    retries = settings.max_failures
    jobs = [
        Job(
            each.folder,
            lease,
            find_method(each.stored.algorithm).reserve(each.stored.resources),
            counts_failures=bool(retries),
        )
        for each in trials
    ]
    with environment(_TUNE), tempfile.TemporaryDirectory() as scratch:
        tune.Tuner(
            TrialWorker,
            param_space={"job": tune.grid_search(jobs)},
            tune_config=tune.TuneConfig(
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


class _Relay(tune.Callback, tune.Stopper):
    def __init__(self, record: SweepRecord, on_report: OnReport) -> None:
        self.record, self.on_report = record, on_report
        self.halt: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks for a `restore` that we never use."""
        return tune.Callback, ()

    def __deepcopy__(self, memo: Any) -> "_Relay":
        return self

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
        try:
            report = report_on(record)
            self.halt = self.halt or report.halt
            self.on_report(record.id, report)
        except StorageError as error:
            self.halt = self.halt or str(error)
