"""The one process that runs a sweep: it connects to Ray, holds the lease, and feeds the mirror."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rayirl.core.trial import Trial
from rayirl.errors import Damaged, Halted, InputError, StorageError
from rayirl.io import fs
from rayirl.io.fs import StoragePath
from rayirl.service.clusters import cluster, shipping
from rayirl.service.embedded_ray import embedded_ray, ray_is_running
from rayirl.service.experiments import placement
from rayirl.service.experiments.experiment import Experiment
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.experiments.secrets import hide_in_file, secret_values
from rayirl.service.machine import differing
from rayirl.service.mirroring import tracking
from rayirl.service.mirroring.live_mirror import LiveMirror
from rayirl.service.records import lease
from rayirl.service.records.record import MANIFEST, TAKEN_LIVE, SweepRecord, reference
from rayirl.service.records.results import SweepResult
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running import executors, extension
from rayirl.service.running.plan import Plan
from rayirl.service.running.progress import Progress
from rayirl.service.running.proposals import Proposer
from rayirl.service.running.resumption import Resumption

OWN_RAY_VARIABLES = (
    "Trials get their variables from the Ray that you started, and not from runtime.env_vars. "
    "Pass them to ray.init in its runtime_env."
)


@dataclass(frozen=True)
class Driver:
    address: str | None = None
    """Of a cluster to join. Without one: the caller's Ray, or else an embedded one."""
    quiet: bool = False
    in_job: bool = False
    """A job has been shipped already."""
    mirrored: bool = True

    def run(self, plan: Plan, overwrite: bool = False) -> SweepResult:
        # A cluster is checked first, so that a refused sweep neither takes a name nor replaces one.
        check_name(plan.folder, overwrite)
        checked = self._cluster(plan.experiment, plan.experiment.runtime, plan.trials, plan.folder)
        with checked, lease.holding(plan.folder) as held:
            replaced = _clear(plan.folder, overwrite)
            record = plan.create()
            trials, variables = list(record.trials.values()), plan.experiment.runtime.variables()
            self._drive(record, trials, held, plan.notes, variables, replaced)
        return SweepResult.read(record)

    def resume(self, plan: Resumption) -> SweepResult:
        with lease.holding(plan.record.folder) as held:
            record = SweepRecord(plan.record.folder)  # The driver before may have just changed it.
            experiment = extension.changed(record, plan.overrides)
            trials = [each.trial for each in record.trials.values()]
            with ExitStack() as stack:
                if experiment != record.experiment or extension.has_work(record):
                    stack.enter_context(
                        self._cluster(experiment, plan.runtime, trials, record.folder)
                    )
                record = extension.extend(record, experiment)
                fs.remove(record.folder / TAKEN_LIVE)
                notes = plan.notes + version_notes(record.versions, "it began with")
                variables = plan.runtime.variables()
                began = self._drive(record, extension.reopen(record), held, notes, variables)
        result = SweepResult.read(record)
        resumed = [replace(trial, resumed_from=began.get(trial.id)) for trial in result.trials]
        return replace(result, trials=resumed)

    @contextmanager
    def _cluster(
        self, experiment: Experiment, runtime: Runtime, trials: Sequence[Trial], folder: StoragePath
    ) -> Iterator[None]:
        """Join and check a Ray that is not our own. Ours starts later, once the record is safe."""
        with ExitStack() as stack:
            if self.address:
                runtime_env = None
                if not self.in_job:
                    shipped = shipping.shipment(runtime, trials, self._say)
                    runtime_env = stack.enter_context(shipped)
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
        """The env steps from which each of `trials` began. The record lacks secret `variables`."""
        began, name = dict[str, int](), shlex.quote(reference(record.folder))
        to_come = Proposer(record).trials_left
        progress = Progress(record, len(trials), to_come, self.quiet)
        with tracking.mlflow_settings(), progress:
            for note in notes:
                progress.say(note)
            mirror = LiveMirror(record, progress.say, replaces, self.mirrored)

            def on_report(trial_id: str, report: Any) -> None:
                if report.began_at is not None:
                    began.setdefault(trial_id, report.began_at)
                mirror.changed(trial_id)
                progress.update(trial_id, report)

            try:
                if trials or to_come:
                    if variables and ray_is_running() and not self.address:
                        progress.say(OWN_RAY_VARIABLES)
                    with embedded_ray(variables):
                        run_trials = executors.current()  # Before the mirror's thread imports.
                        with mirror.following():
                            run_trials(record, trials, held, on_report)
            except (StorageError, Halted) as error:
                raise Halted(
                    f"{error}\nThe sweep has stopped, and what it recorded is kept. Once that is "
                    f"mended: rayirl resume {name}"
                ) from None
            finally:
                _hide_secrets_in_logs(trials, variables)
                with suppress(StorageError):
                    if fs.is_file(held):  # Otherwise the runs are another driver's now.
                        mirror.finish()
        if mirror.problem:
            with suppress(OSError):
                print(
                    f"{mirror.problem}. Nothing is lost: run `rayirl sync {name}`.", file=sys.stderr
                )
        return began

    def _say(self, message: str) -> None:
        if not self.quiet:
            print(message, file=sys.stderr, flush=True)


def _hide_secrets_in_logs(trials: Sequence[TrialRecord], variables: dict[str, str]) -> None:
    """Hide what interrupted trials printed after their last checkpoint. S3 never gets that part."""
    secrets = secret_values(variables, variables)
    for trial in trials:
        if secrets and isinstance(trial.log, Path):
            hide_in_file(trial.log, secrets)


def version_notes(others: dict[str, str], whose: str) -> list[str]:
    listed = [f"{name} {own}, where {whose} {other}" for name, own, other in differing(others)]
    return [f"Results may differ: this runs on {'; '.join(listed)}."] if listed else []


def check_name(folder: StoragePath, overwrite: bool) -> None:
    fs.check_bucket(folder)
    with fs.using(folder):
        if not folder.exists():
            return
    if lease.is_held(folder):
        message = f"a sweep named '{folder.name}' is running. Stop it, or use --set name=..."
    elif fs.is_file(folder / MANIFEST):
        if overwrite:
            return
        message = _taken(folder)
    elif not (inside := fs.children(folder)) or folder / lease.FOLDER in inside:
        return  # Its driver died while creating it.
    else:
        message = f"{folder} exists and is not a sweep. Choose another name with --set name=..."
    raise InputError(message, ("name",))


def _taken(folder: StoragePath) -> str:
    return (
        f"a sweep named '{folder.name}' already exists in {folder.parent}. Go on with `rayirl "
        f"resume {shlex.quote(reference(folder))}`, choose another name with --set name=..., or "
        "replace it with --overwrite."
    )


def _clear(folder: StoragePath, overwrite: bool) -> str | None:
    """Empty the folder but for its leases, and return the uid of any sweep that was there."""
    uid = None
    if fs.is_file(folder / MANIFEST):
        if not overwrite:
            raise InputError(_taken(folder), ("name",))
        with suppress(Damaged):
            uid = SweepRecord(folder).uid
        fs.remove(folder / MANIFEST)
    for child in fs.children(folder):
        if child.name != lease.FOLDER:
            fs.remove(child)
    return uid
