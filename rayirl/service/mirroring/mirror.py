"""Copies a sweep's record into MLflow. Any call can be repeated, and sends only what is missing."""

import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Run, RunTag, ViewType

from rayirl.core.training import step_of
from rayirl.errors import Damaged, InputError, StorageError, describe, redact
from rayirl.io import fs
from rayirl.service.embedded_ray import scratch_folder
from rayirl.service.mirroring import descriptions, packaging, run_contents, saved_view, tracking
from rayirl.service.records.record import EXPERIMENT_FILE, MANIFEST, SweepRecord, write_yaml
from rayirl.service.records.results import SweepResult, TrialResult, label
from rayirl.service.records.rows import NewRows, Row
from rayirl.service.records.trial_record import TrialRecord

SWEEP, TRIAL, STATUS, ENDED = "rayirl.sweep", "rayirl.trial", "rayirl.status", "rayirl.ended"
LACKS_FILES, DESCRIPTION = "rayirl.lacks_files", "mlflow.note.content"
RUN_STATUS = {"finished": "FINISHED", "failed": "FAILED"}
RUN_STATUS |= dict.fromkeys(["pruned", "interrupted"], "KILLED")
METRICS_PER_BATCH, TAG_LENGTH = 900, 5_000
_PARENT = ""
"""The key of the sweep's parent run. A trial's run has the trial's id as its key."""


class Mirror:
    """One sweep's runs in MLflow: a parent run, with a child run for each trial.

    Existing runs are found by their tags, and the last step of each says how far it has been
    copied.
    """

    def __init__(self, record: SweepRecord) -> None:
        self.record, self.client = record, tracking.connect()
        self.experiment_id = _experiment_id(self.client, record)
        self.runs: dict[str, str] = {}
        self.tags: dict[str, dict[str, str]] = {}
        self.sent: dict[str, float] = {}
        """The last step that each run has been sent."""
        self.new_rows: dict[str, NewRows] = {}
        self.deleted: set[str] = set()
        self.versions = {f"version.{name}": value for name, value in record.versions.items()}
        self.parent_described = False
        """Each `Mirror` uploads the manifest once, since `resume` may have changed it."""
        self.upload_problem: str | None = None
        for run in _runs(self.client, self.experiment_id, record.uid):
            key = run.data.tags.get(TRIAL, _PARENT)
            self.runs[key], self.tags[key] = run.info.run_id, dict(run.data.tags)
            self.sent[key] = step_of(run.data.metrics, -1)
            if run.info.lifecycle_stage == "deleted":
                self.deleted.add(key)

    def sync(self, trial_ids: Iterable[str], live: bool) -> str | None:
        """Send what is missing, and return why any part of it could not be sent.

        Once a sweep is not `live`, pass every id: trials that never started get a run too.
        """
        self.upload_problem = damage = None
        try:
            if _PARENT not in self.runs:
                self._create(_PARENT, self.record.name, self.record.created, {})
            if not self.parent_described and _PARENT not in self.deleted:
                self._tag(_PARENT, self.versions)
                self.parent_described = self._try_upload(_PARENT, self._send_manifest)
            if live and self.tags[_PARENT].get(STATUS) != "running":
                self._describe_sweep(descriptions.while_running(self.record))
                self._open(_PARENT)
            for trial_id in trial_ids:
                try:
                    if trial_id not in self.deleted:
                        self._sync_trial(self.record.trials[trial_id], live)
                except Damaged as error:
                    damage = str(error).rstrip(".")
            if not (live or damage):
                self._close_parent()
        finally:
            runs = {id: run for id, run in self.runs.items() if id != _PARENT}
            with suppress(StorageError):  # A sweep in someone else's folder can still be mirrored.
                self.record.set_run_ids(runs)
        return damage or self.upload_problem

    def delete_runs(self, uid: str) -> None:
        """Delete the runs of the overwritten sweep with this uid. MLflow can still restore them."""
        for run in _runs(self.client, self.experiment_id, uid):
            self.client.delete_run(run.info.run_id)

    def _create(self, key: str, name: str, start: float, tags: dict[str, str]) -> None:
        tags = tags | {SWEEP: self.record.uid}
        run = self.client.create_run(self.experiment_id, int(start * 1000), tags, name[:250])
        self.runs[key], self.tags[key] = run.info.run_id, tags

    def _send_manifest(self) -> None:
        self._send(_PARENT, self.record.folder / MANIFEST)
        with scratch_folder() as scratch:
            write_yaml(file := Path(scratch, EXPERIMENT_FILE), self.record.manifest["experiment"])
            self._send(_PARENT, file)

    def _try_upload(self, key: str, send: Callable[[], None]) -> bool:
        """Call `send` unless an upload has already failed in this sync. Return whether it worked.

        The artifact store can fail while the tracking server works.
        """
        try:
            if not self.upload_problem:
                send()
        except InputError:
            raise
        except Exception as error:
            where = self.client.get_run(self.runs[key]).info.artifact_uri
            self.upload_problem = redact(
                f"MLflow has the metrics, but its artifact store {where} refused the files "
                f"({describe(error)[:300]}). This machine needs access to that store, or the "
                "server needs --serve-artifacts"
            )
        return not self.upload_problem

    def _upload_or_tag(self, key: str, send: Callable[[], None]) -> None:
        """Call `send`, and set or clear the tag that says the run lacks its files."""
        self._set_or_clear(key, {LACKS_FILES: "" if self._try_upload(key, send) else "true"})

    def _set_or_clear(self, key: str, tags: dict[str, str]) -> None:
        """Set tags on a run, and delete those whose text is empty."""
        for name, text in tags.items():
            if text:
                self._tag(key, {name: text})
            elif self.tags[key].pop(name, None):
                self.client.delete_tag(self.runs[key], name)

    def _close_parent(self) -> None:
        """Close the parent run, with a report if the sweep has ended and has several trials."""
        statuses = {self.tags[id].get(STATUS) for id in self.record.trials}
        worst = next((s for s in ("interrupted", "failed") if s in statuses), "finished")
        ended = max(map(self._end_time, self.record.trials.values()))
        is_current = self._is_up_to_date(_PARENT, ended) and DESCRIPTION in self.tags[_PARENT]
        if not is_current and _PARENT not in self.deleted:
            if worst != "interrupted" and len(self.record.trials) > 1:
                self._send_report()
            else:
                self._describe_sweep(descriptions.without_report(SweepResult.read(self.record)))
        self._close(_PARENT, worst, ended)

    def _is_up_to_date(self, key: str, ended: float) -> bool:
        """Return whether a run was closed with this end time, and has all its files."""
        tags = self.tags.get(key, {})
        is_closed = tags.get(ENDED) == str(ended) and tags.get(STATUS) in RUN_STATUS
        return is_closed and LACKS_FILES not in tags

    def _sync_trial(self, record: TrialRecord, live: bool) -> None:
        """Create a trial's run if need be, send its new rows, and close it if the trial ended."""
        tags = self.tags.get(record.id, {})
        if live and tags.get(STATUS) == "running" == record.status()["status"]:
            reader = self.new_rows.setdefault(record.id, NewRows(record.metrics))
            self._send_rows(record.id, reader.read())
            return
        ended = self._end_time(record)
        if not live and self._is_up_to_date(record.id, ended) and DESCRIPTION in tags:
            return
        result = TrialResult.read(record, live)
        if result.status == "pending" and not result.metrics:
            return
        rows = record.rows()  # Read after the status, so that an ended trial has them all.
        name = run_contents.run_name(record.stored)
        if record.id not in self.runs:
            tags = {TRIAL: record.id, "mlflow.parentRunId": self.runs[_PARENT]}
            self._create(record.id, name, rows[0]["time"] if rows else time.time(), tags)
        if STATUS not in self.tags[record.id]:
            self._describe_trial(record)
        closing = result.status == "finished" and tags.get(ENDED) != str(ended)
        # Under `stop.seconds`, a retry can finish at an earlier step than one already sent.
        if closing and rows and rows[-1]["step"] < self.sent.get(record.id, 0):
            rows[-1]["step"] = self.sent[record.id] + 1
        self._send_rows(record.id, rows)
        if result.status not in RUN_STATUS:
            self._open(record.id)
            return
        is_stale = tags.get(STATUS) != result.status or not self._is_up_to_date(record.id, ended)
        if is_stale or DESCRIPTION not in tags:
            self._describe_result(result, ended)
        if is_stale:
            messages = {"rayirl.error": result.error or "", "rayirl.notes": " ".join(result.notes)}
            self._set_or_clear(record.id, messages)
            self._upload_or_tag(record.id, partial(self._send_files, record, result))
            if result.status == "pruned":  # MLflow has no such status, so its name says it too.
                self.client.update_run(self.runs[record.id], name=f"{name[:240]} (pruned)")
            self._close(record.id, result.status, ended)

    def _describe_trial(self, record: TrialRecord) -> None:
        """Log a trial's params, inputs and tags."""
        trial, run = record.stored, self.runs[record.id]
        numbers = run_contents.swept_numbers(trial, self.record.created)
        self.client.log_batch(run, numbers, run_contents.params(trial))
        if inputs := run_contents.training_data(self.record, trial):
            self.client.log_inputs(run, inputs)
        configuration = {"configuration": label(trial.swept, trial.algorithm)}
        self._tag(record.id, self.versions | configuration | {STATUS: "running"})

    def _describe_result(self, result: TrialResult, ended: float) -> None:
        """Log an ended trial's score, and write its run's description."""
        run, tune = self.runs[result.id], self.record.experiment.tune
        metric, mode, step = str(tune.metric), str(tune.mode), self.sent.get(result.id, 0)
        self.client.log_batch(run, run_contents.score(result, metric, ended, step))
        self._write_description(result.id, descriptions.of_trial(result, metric, mode, run))

    def _describe_sweep(self, summary: descriptions.SweepSummary) -> None:
        """Write the descriptions of the experiment and the parent run, and the view they link."""
        if _PARENT in self.deleted:
            return
        experiment, parent = self.experiment_id, self.runs[_PARENT]
        self.client.set_experiment_tag(experiment, saved_view.TAG, saved_view.of(self.record))
        old = self.client.get_experiment(experiment).tags.get(DESCRIPTION, "")
        text = descriptions.replacing(old, summary.brief(experiment, parent))
        self.client.set_experiment_tag(experiment, DESCRIPTION, text)
        self._write_description(_PARENT, summary.full(experiment, parent))

    def _write_description(self, key: str, new: list[str]) -> None:
        """Replace our part of a run's description. It is read again, since users edit it."""
        old = self.client.get_run(self.runs[key]).data.tags.get(DESCRIPTION, "")
        self.tags[key][DESCRIPTION] = text = descriptions.replacing(old, new)
        self.client.set_tag(self.runs[key], DESCRIPTION, text)

    def _send_report(self) -> None:
        from rayirl.service.records.reporting import SweepReport  # Slow: SciPy and Matplotlib.

        report = SweepReport.of([self.record])
        with scratch_folder() as scratch:
            report.write(folder := Path(scratch, "report"), shown_as=Path("report"))
            self._upload_or_tag(_PARENT, partial(self._send, _PARENT, folder))
        curves = list(run_contents.curves(report.comparison, self.record.created))
        self.client.log_batch(self.runs[_PARENT], curves)
        verdict, notes = report.comparison.overall.verdict.reason, " ".join(report.comparison.notes)
        self._tag(_PARENT, {"rayirl.verdict": verdict, "rayirl.notes": notes})
        self._describe_sweep(descriptions.with_report(report.comparison))

    def _send_rows(self, key: str, rows: list[Row]) -> None:
        """Log the rows after the last step that was sent, and so skip any that a retry repeats.

        A batch holds whole rows, so that a failed call leaves no row half sent.
        """
        sent, batch = self.sent.get(key, -1), []
        for row in rows:
            step, stamp = int(row["step"]), int(row["time"] * 1000)
            if step > sent:
                batch += [Metric(*item, stamp, step) for item in run_contents.metrics(row).items()]
            if batch and (len(batch) >= METRICS_PER_BATCH or row is rows[-1]):
                self.client.log_batch(self.runs[key], batch)
                self.sent[key], batch = step, []

    def _send_files(self, record: TrialRecord, result: TrialResult) -> None:
        if result.status == "finished":
            self._send_model(record, result)
            self._send(record.id, record.figures)
        for file in (record.log, record.description):
            self._send(record.id, file)

    def _send_model(self, record: TrialRecord, result: TrialResult) -> None:
        """Upload the trial's model as an MLflow model.

        A registered version points at its files, so if there is one, a model that has trained
        further goes to a new folder.
        """
        run, tags = self.runs[record.id], self.tags[record.id]
        folder = tags.get(tracking.MODEL_TAG, "model")
        if ENDED in tags and self.client.search_model_versions(f"run_id = '{run}'"):
            folder = f"model-{step_of(result.metrics)}"
        record.check_model()
        with scratch_folder() as scratch:
            fs.copy(record.model, copy := Path(scratch, "model"))
            packaging.add_mlflow_files(copy, run)
            self.client.log_artifacts(run, str(copy), folder)
        if folder != "model":
            self._tag(record.id, {tracking.MODEL_TAG: folder})

    def _send(self, key: str, where: fs.StoragePath) -> None:
        """Upload a folder or a file as an artifact, unless it is a missing or empty file."""
        with fs.local(where) as path:
            if path.is_dir():
                self.client.log_artifacts(self.runs[key], str(path), path.name)
            elif path.exists() and path.stat().st_size:
                self.client.log_artifact(self.runs[key], str(path))

    def _open(self, key: str) -> None:
        if self.tags[key].get(STATUS) != "running" and key not in self.deleted:
            self._tag(key, {STATUS: "running"})  # First, so a crash cannot leave it closed.
            self.client.update_run(self.runs[key], "RUNNING")

    def _close(self, key: str, status: str, ended: float) -> None:
        closing = {STATUS: status, ENDED: str(ended)}
        if not closing.items() <= self.tags[key].items() and key not in self.deleted:
            self.client.set_terminated(self.runs[key], RUN_STATUS[status], int(ended * 1000))
            self._tag(key, closing)

    def _end_time(self, record: TrialRecord) -> float:
        """Return when the trial's status last changed."""
        return float(record.status().get("time", self.record.created))

    def _tag(self, key: str, tags: dict[str, str]) -> None:
        listed = [RunTag(name, value[:TAG_LENGTH]) for name, value in tags.items()]
        self.client.log_batch(self.runs[key], tags=listed)
        self.tags[key] |= tags


def _experiment_id(client: MlflowClient, record: SweepRecord) -> str:
    """Return the id of the experiment with the sweep's name, creating it if there is none."""
    if (found := client.get_experiment_by_name(record.name)) is None:
        root = tracking.artifact_root(record.folder.parent)
        kind = {"mlflow.experimentKind": "custom_model_development"}
        try:
            return client.create_experiment(record.name, root, kind)
        except MlflowException:
            if (found := client.get_experiment_by_name(record.name)) is None:
                raise  # Otherwise another process has just created it.
    if found.lifecycle_stage == "deleted":
        _restore_without_runs(client, found.experiment_id, record)
    return str(found.experiment_id)


def _restore_without_runs(client: MlflowClient, experiment_id: str, record: SweepRecord) -> None:
    """Restore a deleted experiment, and leave its runs deleted.

    A deleted experiment keeps its name, and restoring it restores every run that it had.
    """
    runs = list(_runs(client, experiment_id))
    if any(run.data.tags.get(SWEEP) == record.uid for run in runs):
        raise InputError(
            f"The experiment '{record.name}' is in MLflow's bin, with this sweep's runs. To have "
            f"them back: MLFLOW_TRACKING_URI={shlex.quote(tracking.tracking_uri())} mlflow "
            f"experiments restore --experiment-id {experiment_id}"
        )
    client.restore_experiment(experiment_id)
    for run in runs:
        client.delete_run(run.info.run_id)


def _runs(client: MlflowClient, experiment_id: str, uid: str | None = None) -> Iterator[Run]:
    """Yield an experiment's runs, including deleted ones. `uid` selects those of one sweep."""
    query, token = f"tags.`{SWEEP}` = '{int(uid, 16):032x}'" if uid else "", None
    while True:
        page = client.search_runs([experiment_id], query, ViewType.ALL, page_token=token)
        yield from page
        if not (token := page.token):
            return
