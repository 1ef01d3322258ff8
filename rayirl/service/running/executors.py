"""What runs the trials of a sweep: Ray Tune, or for tests and benchmarks this process."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pkgutil import resolve_name

from rayirl.io.fs import StoragePath
from rayirl.service.running.scheduler import Scheduler, TrialUpdate

Executor = Callable[[Scheduler, StoragePath], None]
"""Runs the trials that a scheduler hands out, under the driver's lease."""
_chosen: ContextVar[Executor | None] = ContextVar("executor", default=None)


def inline(scheduler: Scheduler, lease: StoragePath) -> None:
    """Run the trials one after another in this process, which saves the start of Tune's workers."""
    from rayirl.service.running.attempt import Attempt, Job

    while work := scheduler.next():
        trial, until = work
        with closing(Attempt(Job.of(scheduler.record, trial, lease, until))) as attempt:
            update = TrialUpdate()
            while not (update.ended or update.paused):
                scheduler.receive(trial.id, update := attempt.step())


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
