"""The process that runs a sweep: it connects to Ray, holds the lease, and updates MLflow."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rayirl.core.trial import Trial
from rayirl.errors import Damaged, Halted, InputError, StorageError
from rayirl.io import fs
from rayirl.io.fs import StoragePath
from rayirl.io.s3 import retrying_outages
from rayirl.service.clusters import cluster, shipping
from rayirl.service.embedded_ray import embedded_ray, ray_is_running
from rayirl.service.experiments import placement
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.experiments.secrets import mask_in_file, secret_values
from rayirl.service.machine import version_mismatches
from rayirl.service.mirroring import tracking
from rayirl.service.mirroring.live_mirror import LiveMirror
from rayirl.service.records import lease
from rayirl.service.records.record import FETCHED_WHILE_RUNNING, MANIFEST, SweepRecord, reference
from rayirl.service.records.results import SweepResult
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running import executors, extension
from rayirl.service.running.plan import Plan
from rayirl.service.running.progress import ProgressDisplay
from rayirl.service.running.proposals import Proposer
from rayirl.service.running.resumption import Resumption
from rayirl.service.running.scheduler import Scheduler, TrialUpdate

OWN_RAY_VARIABLES = (
    "Trials get their variables from the Ray that you started, and not from runtime.env_vars. "
    "Pass them to ray.init in its runtime_env."
)


@dataclass(frozen=True)
class Driver:
    address: str | None = None
    """The cluster to join. Without one, trials use the caller's Ray, or else an embedded one."""
    quiet: bool = False
    in_job: bool = False
    """Whether this process is a Ray job, whose code and files are already on the cluster."""
    mirrored: bool = True

    def run(self, plan: Plan, overwrite: bool = False) -> SweepResult:
        """Create the sweep's record, and run its trials.

        The cluster is checked first, so that a refused sweep neither takes a name nor replaces an
        existing sweep.
        """
        check_name(plan.folder, overwrite)
        checked = self._cluster(plan.experiment, plan.experiment.runtime, plan.trials, plan.folder)
        with checked, lease.holding(plan.folder) as held:
            replaced = _clear(plan.folder, overwrite)
            record = plan.create()
            trials, variables = list(record.trials.values()), plan.experiment.runtime.variables()
            self._drive(record, trials, held, plan.notes, variables, replaced)
        return SweepResult.read(record)

    def resume(self, plan: Resumption) -> SweepResult:
        """Apply the plan's overrides to an existing sweep, and run its unfinished trials."""
        with lease.holding(plan.record.folder) as held:
            record = SweepRecord(plan.record.folder)  # The last driver may have just changed it.
            experiment = extension.changed(record, plan.overrides)
            trials = [each.trial for each in record.trials.values()]
            checked = self._cluster(experiment, plan.runtime, trials, record.folder)
            with checked if extension.has_work(record, experiment) else nullcontext():
                record = extension.extend(record, experiment)
                fs.remove(record.folder / FETCHED_WHILE_RUNNING)
                notes = plan.notes + version_notes(record.versions, "it began with")
                variables = plan.runtime.variables()
                starts = self._drive(record, extension.reopen(record), held, notes, variables)
        result = SweepResult.read(record)
        resumed = [replace(trial, resumed_from=starts.get(trial.id)) for trial in result.trials]
        return replace(result, trials=resumed)

    @contextmanager
    def _cluster(
        self, experiment: Experiment, runtime: Runtime, trials: Sequence[Trial], folder: StoragePath
    ) -> Iterator[None]:
        """Join the cluster, if there is one, and check that it or this machine fits the trials.

        An embedded Ray is not started here, but later, once the record has been written.
        """
        with ExitStack() as stack:
            if self.address:
                shipment = shipping.shipment(runtime, trials, self._say)
                runtime_env = None if self.in_job else stack.enter_context(shipment)
                stack.enter_context(cluster.joined(self.address, runtime_env))
            if ray_is_running():
                from rayirl.service.clusters import preflight

                preflight.check_placement(experiment, self._say)
                if self.address or len(sys.modules["ray"].nodes()) > 1:
                    preflight.check_nodes(experiment, trials, folder)
            else:
                placement.check_this_machine(experiment)
            yield

    def _drive(
        self,
        record: SweepRecord,
        trials: list[TrialRecord],
        held: StoragePath,
        notes: list[str],
        variables: dict[str, str],
        replaces: str | None = None,
    ) -> dict[str, int]:
        """Run `trials`, and return the env steps from which each started, by its id.

        `held` is this driver's lease. `variables` are the trials' environment variables, with the
        secret values that the record omits. `replaces` is the uid of an overwritten sweep.
        """
        start_steps: dict[str, int] = {}
        name, future = shlex.quote(reference(record.folder)), Proposer(record).trials_left
        progress = ProgressDisplay(record, len(trials), future, self.quiet)
        mirror = LiveMirror(record, progress.say, replaces, self.mirrored)

        def on_update(trial_id: str, update: TrialUpdate) -> None:
            if update.began_at is not None:
                start_steps.setdefault(trial_id, update.began_at)
            mirror.changed(trial_id)
            progress.update(trial_id, update)

        with tracking.mlflow_settings(), progress.showing():
            for note in notes:
                progress.say(note)
            try:
                if trials or future:
                    if variables and ray_is_running() and not self.address:
                        progress.say(OWN_RAY_VARIABLES)
                    run_trials = executors.current()  # Import before the mirror's thread does.
                    with retrying_outages():
                        scheduler = Scheduler(record, trials, on_update)
                    # MLflow loads while Ray starts, and stops before Ray's folder is removed.
                    with ExitStack() as mirroring:
                        mirroring.enter_context(mirror.following())
                        with embedded_ray(variables), mirroring:
                            run_trials(scheduler, held)
            except (StorageError, Halted) as error:
                raise Halted(
                    f"{error}\nThe sweep has stopped, and what it recorded is kept. Once that is "
                    f"fixed: rayirl resume {name}"
                ) from None
            finally:
                _hide_secrets_in_logs(trials, variables)
                with suppress(StorageError):
                    if fs.is_file(held):  # Otherwise another driver has taken over.
                        mirror.finish()
        if problem := mirror.problem:
            with suppress(OSError):
                print(f"{problem}. Nothing is lost: run `rayirl sync {name}`.", file=sys.stderr)
        return start_steps

    def _say(self, message: str) -> None:
        if not self.quiet:
            print(message, file=sys.stderr, flush=True)


def _hide_secrets_in_logs(trials: Sequence[TrialRecord], variables: dict[str, str]) -> None:
    """Hide secrets in what interrupted trials printed after their last checkpoint.

    Only local logs need this, since that part of a log is never uploaded to S3.
    """
    secrets = secret_values(variables, variables)
    for trial in trials:
        if secrets and isinstance(trial.log, Path):
            mask_in_file(trial.log, secrets)


def version_notes(others: dict[str, str], whose: str) -> list[str]:
    """Return a warning if the versions of this machine's packages differ from `others`."""
    listed = [
        f"{name} {own}, where {whose} {other}" for name, own, other in version_mismatches(others)
    ]
    return [f"Results may differ: this runs on {'; '.join(listed)}."] if listed else []


def check_name(folder: StoragePath, overwrite: bool) -> None:
    """Raise an InputError unless a new sweep may be created in `folder`.

    A folder with leases and no manifest may be reused: its driver died while creating it.
    """
    fs.check_bucket(folder)
    with fs.using(folder):
        if not folder.exists():
            return
    if lease.is_held(folder):
        message = f"a sweep named '{folder.name}' is running. Stop it, or use --set name=..."
        raise InputError(message, ("name",))
    if fs.is_file(folder / MANIFEST):
        _check_overwrite(folder, overwrite)
    elif (inside := fs.children(folder)) and folder / lease.FOLDER not in inside:
        message = f"{folder} exists and is not a sweep. Choose another name with --set name=..."
        raise InputError(message, ("name",))


def _check_overwrite(folder: StoragePath, overwrite: bool) -> None:
    """Refuse to replace the sweep in `folder`, unless `overwrite` is set."""
    if not overwrite:
        raise InputError(
            f"a sweep named '{folder.name}' already exists in {folder.parent}. Continue it with "
            f"`rayirl resume {shlex.quote(reference(folder))}`, choose another name with --set "
            "name=..., or replace it with --overwrite.",
            ("name",),
        )


def _clear(folder: StoragePath, overwrite: bool) -> str | None:
    """Empty the folder except for its leases, and return the uid of any sweep that was there."""
    uid = None
    if fs.is_file(folder / MANIFEST):
        _check_overwrite(folder, overwrite)
        with suppress(Damaged):
            uid = SweepRecord(folder).uid
        fs.remove(folder / MANIFEST)
    for child in fs.children(folder):
        if child.name != lease.FOLDER:
            fs.remove(child)
    return uid
