"""Running a sweep from start to end."""

import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rayirl.errors import InputError
from rayirl.service import tracking
from rayirl.service.embedded_ray import embedded_ray
from rayirl.service.live_mirror import LiveMirror
from rayirl.service.plan import Plan, make_plan
from rayirl.service.progress import Progress
from rayirl.service.record import MANIFEST, SweepRecord, reference
from rayirl.service.results import SweepResult
from rayirl.service.source import Source


def run(
    experiment: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    quiet: bool = False,
) -> SweepResult:
    """Run an experiment, given as a file or a dict. `overrides` are as for `--set`.

    Bad input raises InputError before anything starts. A trial that fails raises nothing: see
    its `status` and `error`.
    """
    plan = check(experiment, overrides, overwrite=overwrite)
    return execute(plan, overwrite=overwrite, quiet=quiet)


def check(
    experiment: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
) -> Plan:
    source = Source.of(experiment, overrides)
    plan = make_plan(source)
    with source.locating():
        _check_name(plan.folder, overwrite)
    return plan


def execute(plan: Plan, *, overwrite: bool = False, quiet: bool = False) -> SweepResult:
    replaced = _clear(plan.folder) if overwrite else None
    record = SweepRecord.create(plan.folder, plan.experiment, plan.trials, plan.inputs)
    with tracking.mlflow_settings(), Progress(record, quiet) as progress:
        for note in plan.notes:
            progress.say(note)
        mirror = LiveMirror(record, progress.say, replaced)

        def on_result(trial_id: str, metrics: dict[str, float], ended: bool) -> None:
            mirror.changed(trial_id)
            progress.update(trial_id, metrics, ended)

        try:
            with record.driving(), embedded_ray():
                from rayirl.service.scheduling import run_trials

                mirror.start()
                run_trials(record, on_result)
        finally:
            mirror.finish()
    if mirror.problem:
        command = f"rayirl sync {shlex.quote(reference(record.folder))}"
        print(f"{mirror.problem}. Nothing is lost: run `{command}` later.", file=sys.stderr)
    return SweepResult.read(record)


def sync(record: SweepRecord) -> None:
    """Bring MLflow up to date with the record."""
    if record.is_live():
        raise InputError(
            f"'{record.name}' is running, and mirrors itself. Sync it when it has ended."
        )
    with tracking.mlflow_settings():
        mirror = LiveMirror(record, print, None)
        mirror.finish()
    if mirror.problem:
        raise InputError(
            f"{mirror.problem}. Check MLFLOW_TRACKING_URI and the server, then try again."
        )


def _check_name(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if not (folder / MANIFEST).is_file():
        message = f"{folder} exists and is not a sweep. Choose another name with --set name=..."
    elif SweepRecord(folder).is_live():
        message = f"a sweep named '{folder.name}' is running. Stop it, or use --set name=..."
    elif not overwrite:
        message = (
            f"a sweep named '{folder.name}' already exists in {folder.parent}. Choose another name "
            "with --set name=..., or replace it with --overwrite."
        )
    else:
        return
    raise InputError(message, ("name",))


def _clear(folder: Path) -> str | None:
    """Remove the sweep that `check` agreed to overwrite, and return its uid."""
    if not folder.exists():
        return None
    uid = SweepRecord(folder).uid
    shutil.rmtree(folder)
    return uid
