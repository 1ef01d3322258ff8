"""What runs the trials of a sweep: Ray Tune, or for tests and benchmarks this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rayirl.io.fs import StoragePath
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running.scheduler import Scheduler

if TYPE_CHECKING:
    from rayirl.service.running.attempt import TrialUpdate

OnReport = Callable[[str, "TrialUpdate"], None]
Executor = Callable[[SweepRecord, Sequence[TrialRecord], StoragePath, OnReport], None]
"""Runs a sweep's trials under its driver's lease, and passes on each trial's reports."""


def inline(
    record: SweepRecord, trials: Sequence[TrialRecord], lease: StoragePath, on_report: OnReport
) -> None:
    """Run the trials one after another in this process, which saves the start of Tune's workers."""
    from rayirl.service.running.attempt import Attempt, Job, TrialUpdate

    scheduler = Scheduler(
        record, trials, lambda id: on_report(id, TrialUpdate(ended=True, pruned=True))
    )
    while turn := scheduler.next():
        trial, until = turn
        with closing(Attempt(Job.of(record, trial, lease, until))) as attempt:
            report = TrialUpdate()
            while not (report.ended or report.paused):
                on_report(trial.id, report := attempt.step())
        scheduler.stopped(trial, report.paused)


_chosen: ContextVar[Executor | None] = ContextVar("executor", default=None)


def current() -> Executor:
    """Return the executor that `using` has chosen, or else import Ray Tune's."""
    return _chosen.get() or resolve_name("rayirl.service.running.tune_executor:run_trials")


@contextmanager
def using(executor: Executor) -> Iterator[None]:
    """Run the sweeps that are started within the block on `executor`."""
    token = _chosen.set(executor)
    try:
        yield
    finally:
        _chosen.reset(token)
