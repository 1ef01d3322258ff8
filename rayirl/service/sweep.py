"""Running, resuming, mirroring, fetching and deleting whole sweeps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rayirl.errors import InputError
from rayirl.io import fs
from rayirl.service.embedded_ray import ray_is_running
from rayirl.service.experiments import placement
from rayirl.service.experiments.source import Source
from rayirl.service.mirroring import embedded_store, tracking
from rayirl.service.mirroring.live_mirror import LiveMirror
from rayirl.service.mirroring.removal import SweepRuns
from rayirl.service.records import lease
from rayirl.service.records.record import (
    EXPERIMENT_FILE,
    FETCHED_WHILE_RUNNING,
    MANIFEST,
    SweepRecord,
    home,
    sweep_folder,
    sweep_folders,
)
from rayirl.service.records.results import SweepResult
from rayirl.service.running.driver import Driver, check_name
from rayirl.service.running.plan import Plan, make_plan
from rayirl.service.running.resumption import plan_resumption

OWN_ENTRIES = {MANIFEST, EXPERIMENT_FILE, FETCHED_WHILE_RUNNING, lease.FOLDER, "trials", "inputs"}
OWN_ENTRIES |= {"search.json", "mlflow.json", ".DS_Store"}
"""What `delete` may remove from a sweep's folder."""


def run(
    experiment: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    quiet: bool = False,
    address: str | None = None,
) -> SweepResult:
    """Run an experiment, given as a file or a dict. `overrides` are as for `--set`.

    Bad input raises InputError before anything starts. A trial that fails raises nothing: see
    its `status` and `error`.
    """
    plan = check(experiment, overrides, overwrite=overwrite, here=not address)
    return Driver(address, quiet).run(plan, overwrite)


def resume(
    sweep: str | Path,
    overrides: Sequence[str] = (),
    *,
    quiet: bool = False,
    address: str | None = None,
) -> SweepResult:
    """Continue a sweep's unfinished trials from their checkpoints.

    `overrides` may add seeds or raise the stop.
    """
    plan = plan_resumption(SweepRecord.find(sweep), overrides, here=not address)
    return Driver(address, quiet).resume(plan)


def check(
    experiment: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    here: bool = True,
) -> Plan:
    """Validate an experiment and return its plan. With `here`, trials must fit this machine."""
    source = Source.of(experiment, overrides)
    plan = make_plan(source)
    with source.locating():
        if here and not ray_is_running():
            placement.check_this_machine(plan.experiment, plan.memory)
        check_name(plan.folder, overwrite)
    return plan


def sync(record: SweepRecord) -> None:
    """Bring MLflow up to date with the record."""
    if record.is_live():
        raise InputError(f"'{record.name}' is running, and mirrors itself. Sync it afterwards.")
    fetched = (fs.read(record.folder / FETCHED_WHILE_RUNNING) or b"").decode(errors="replace")
    if origin := fetched or lease.live_original(record.folder):
        raise InputError(
            f"this copy of '{record.name}' was taken while it ran, and would close its runs. Fetch "
            f"it again, or sync the original: {origin}"
        )
    with tracking.mlflow_settings(), fs.locked(record.folder):
        mirror = LiveMirror(record, print, None)
        mirror.finish()
    if mirror.problem:
        raise InputError(f"{mirror.problem}.")


def rebuild_store() -> list[str]:
    """Mirror every sweep of RAYIRL_HOME into a new embedded store, and return notes on that."""
    notes = embedded_store.set_aside()
    for folder in sweep_folders(home()):
        try:
            sync(SweepRecord(folder))
        except InputError as error:
            notes.append(f"Left out: {error}")
    return notes


def fetch(record: SweepRecord, overwrite: bool) -> SweepRecord:
    """Copy a sweep into RAYIRL_HOME. An earlier copy is replaced, unless it has newer work."""
    target = home() / record.name
    if isinstance(record.folder, Path) and record.folder.resolve() == target.resolve():
        return record
    if sweep_folder(target) and not (overwrite or _is_older_copy(SweepRecord(target), record)):
        raise InputError(
            f"{target} holds another sweep, or work that {record.folder} lacks. Move it, or "
            "replace it with --overwrite."
        )
    check_name(target, overwrite=True)
    with fs.replacing(target) as scratch:
        scratch.mkdir()
        if record.is_live():
            (scratch / FETCHED_WHILE_RUNNING).write_text(str(record.folder))
        for child in fs.children(record.folder):
            if child.name not in (lease.FOLDER, "trials"):
                fs.copy(child, scratch / child.name)
        for trial in SweepRecord(scratch).trials:
            source, copy = record.trial_record(trial), scratch / "trials" / Path(trial).name
            # The status is read first, so a running sweep's copy never claims more than it holds.
            status = fs.read(source.state) or b'{"status": "pending"}'
            fs.copy(source.folder, copy)
            (copy / source.state.name).write_bytes(status)
    return SweepRecord(target)


def _is_older_copy(copy: SweepRecord, record: SweepRecord) -> bool:
    """Return whether `copy` is the same sweep as `record`, with no trial that is newer."""
    return copy.uid == record.uid and all(
        id in record.trials
        and trial.status().get("time", 0) <= record.trials[id].status().get("time", 0)
        for id, trial in copy.trials.items()
    )


def plan_deletion(record: SweepRecord) -> SweepRuns:
    """Return a sweep's MLflow runs, or raise an InputError if it cannot be deleted.

    A copy of a sweep that was running has none, since those runs are the original's.
    """
    if record.is_live():
        raise InputError(f"'{record.name}' is running. Stop it, and then delete it.")
    inside = (each.name for each in fs.children(record.folder) if not fs.is_scratch(each))
    if foreign := [name for name in inside if name not in OWN_ENTRIES]:
        raise InputError(
            f"{record.folder} also holds what is not part of the sweep: {', '.join(foreign[:5])}"
            f"{', ...' if foreign[5:] else ''}. Move or remove that first."
        )
    if fs.is_file(record.folder / FETCHED_WHILE_RUNNING) or lease.live_original(record.folder):
        return SweepRuns()
    with _before_deleting():
        return SweepRuns.of(record)


def delete(record: SweepRecord, runs: SweepRuns) -> None:
    """Move a sweep's unregistered `runs` to MLflow's bin, and then remove its folder.

    The manifest goes last, so a deletion that is interrupted can be repeated.
    """
    folder = record.folder.resolve() if isinstance(record.folder, Path) else record.folder
    with lease.holding(folder):
        with _before_deleting():
            runs.move_to_bin()
        for child in sorted(fs.children(folder), key=lambda child: child.name == MANIFEST):
            if child.name != lease.FOLDER:
                fs.remove(child)
    if not lease.is_held(folder):  # Otherwise a new sweep has just taken the name.
        fs.remove(folder)
        fs.remove(record.folder)  # It may be a link.


@contextmanager
def _before_deleting() -> Iterator[None]:
    """Use MLflow in the block, and report any failure as the reason why the sweep is kept."""
    with tracking.mlflow_settings():
        try:
            yield
        except Exception as error:
            raise InputError(
                f"the sweep was not deleted: {tracking.describe_error(error)}."
            ) from None
