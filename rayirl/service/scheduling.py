"""Ray Tune places, runs and retries the trials of a record."""

import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ray import tune

from rayirl.algorithms.catalogue import find_method
from rayirl.algorithms.trial import Metrics
from rayirl.service.privacy import environment
from rayirl.service.record import SweepRecord, TrialRecord
from rayirl.service.worker import TrialWorker, cause_of

LOST_WORKER_RETRIES = 2
_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}

OnResult = Callable[[str, Metrics, bool], None]
"""Takes a trial's id, its newest metrics, and whether it has ended."""


def run_trials(record: SweepRecord, on_result: OnResult) -> None:
    settings = record.experiment.tune
    retries = LOST_WORKER_RETRIES if settings.max_failures is None else settings.max_failures
    jobs = [
        _job(trial, retry_errors=bool(settings.max_failures)) for trial in record.trials.values()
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
                callbacks=[_Relay(record, on_result)],
                failure_config=tune.FailureConfig(max_failures=retries),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _job(record: TrialRecord, retry_errors: bool) -> dict[str, Any]:
    reservation = find_method(record.trial.algorithm).reserve(record.trial.resources)
    return {"folder": str(record.folder), "retry_errors": retry_errors, **asdict(reservation)}


class _Relay(tune.Callback):
    def __init__(self, record: SweepRecord, on_result: OnResult) -> None:
        self.record, self.on_result = record, on_result

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks for a `restore` that we never use."""
        return tune.Callback, ()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any
    ) -> None:
        self.on_result(Path(trial.config["job"]["folder"]).name, result["metrics"], result["done"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        record = self.record.trials[Path(trial.config["job"]["folder"]).name]
        error = trial.get_pickled_error()
        if getattr(error, "cause", None):
            cause = cause_of(error).removeprefix("RuntimeError: ")
        else:
            cause = "its process died: it crashed, was killed, or ran out of memory."
        record.set_status("failed", error=cause)
        self.on_result(record.id, {}, True)
