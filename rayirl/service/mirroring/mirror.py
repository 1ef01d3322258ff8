"""Copies a sweep's record into MLflow. Any call can be repeated, and sends only what is missing."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, RunTag

from rayirl.errors import Damaged, InputError, StorageError, describe, redact
from rayirl.io import fs
from rayirl.service.embedded_ray import scratch_folder
from rayirl.service.mirroring import packaging, run_contents, tracking
from rayirl.service.mirroring.mlflow_experiment import SWEEP, experiment_of, runs_of
from rayirl.service.records.record import EXPERIMENT_FILE, MANIFEST, SweepRecord, write_yaml
from rayirl.service.records.results import TrialResult, label
from rayirl.service.records.trial_record import TrialRecord

TRIAL, STATUS, ENDED = "rayirl.trial", "rayirl.status", "rayirl.ended"
LACKS_FILES = "rayirl.lacks_files"
RUN_STATUS = {
    "finished": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
}
METRICS_PER_BATCH, PARAMS_PER_BATCH, TAG_LENGTH = 900, 100, 5_000
_PARENT = ""


class Mirror:
    """Runs are found by their tags, and their last `env_steps` say how far each has been copied."""

    def __init__(self, record: SweepRecord) -> None:
        self.record, self.client = record, tracking.connect()
        self.experiment_id = experiment_of(self.client, record)
        self.runs: dict[str, str] = {}
        self.tags: dict[str, dict[str, str]] = {}
        self.sent: dict[str, float] = {}
        self.deleted: set[str] = set()
        self.described = False
        self.upload_problem: str | None = None
        for run in runs_of(self.client, self.experiment_id, record.uid):
            key = run.data.tags.get(TRIAL, _PARENT)
            self.runs[key], self.tags[key] = run.info.run_id, dict(run.data.tags)
            self.sent[key] = run.data.metrics.get("env_steps", -1)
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
            self._describe_parent()
            if live:
                self._open(_PARENT)
            for trial_id in trial_ids:
                try:
                    if trial_id not in self.deleted:
                        self._sync_trial(self.record.trials[trial_id], live)
                except Damaged as error:
                    damage = str(error).rstrip(".")
            if not (live or damage):
                self._conclude()
        finally:
            runs = {id: run for id, run in self.runs.items() if id != _PARENT}
            with suppress(StorageError):  # A sweep in someone else's folder can still be mirrored.
                self.record.set_run_ids(runs)
        return damage or self.upload_problem

    def retire(self, uid: str) -> None:
        """Move the runs of an overwritten sweep to MLflow's bin."""
        for run in runs_of(self.client, self.experiment_id, uid):
            self.client.delete_run(run.info.run_id)

    def _create(self, key: str, name: str, began: float, tags: dict[str, str]) -> None:
        tags = tags | {SWEEP: self.record.uid}
        run = self.client.create_run(self.experiment_id, int(began * 1000), tags, name[:250])
        self.runs[key], self.tags[key] = run.info.run_id, tags

    def _describe_parent(self) -> None:
        """Once for each mirror, since `resume` may have changed the files."""
        if self.described or _PARENT in self.deleted:
            return
        self._tag(_PARENT, self._versions())
        self.described = self._uploaded(_PARENT, self._send_manifest)

    def _send_manifest(self) -> None:
        self._send(_PARENT, self.record.folder / MANIFEST)
        with scratch_folder() as scratch:
            write_yaml(file := Path(scratch, EXPERIMENT_FILE), self.record.manifest["experiment"])
            self._send(_PARENT, file)

    def _uploaded(self, key: str, send: Callable[[], None]) -> bool:
        """Whether `send` succeeds. The artifact store can fail where the tracking server works."""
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

    def _mark_files(self, key: str, are_sent: bool) -> None:
        self._set_or_clear(key, {LACKS_FILES: "" if are_sent else "true"})

    def _set_or_clear(self, key: str, tags: dict[str, str]) -> None:
        for name, text in tags.items():
            if text:
                self._tag(key, {name: text[:TAG_LENGTH]})
            elif self.tags[key].pop(name, None):
                self.client.delete_tag(self.runs[key], name)

    def _conclude(self) -> None:
        statuses = {self.tags[id].get(STATUS) for id in self.record.trials}
        worst = next((s for s in ("interrupted", "failed") if s in statuses), "finished")
        ended = max(map(self._ended, self.record.trials.values()))
        is_news = not self._is_whole(_PARENT, ended) and _PARENT not in self.deleted
        if is_news and worst != "interrupted" and len(self.record.trials) > 1:
            self._send_report()
        self._close(_PARENT, worst, ended)

    def _is_whole(self, key: str, ended: float) -> bool:
        tags = self.tags.get(key, {})
        is_closed = tags.get(ENDED) == str(ended) and tags.get(STATUS) in RUN_STATUS
        return is_closed and LACKS_FILES not in tags

    def _sync_trial(self, record: TrialRecord, live: bool) -> None:
        ended, tags = self._ended(record), self.tags.get(record.id, {})
        if not live and self._is_whole(record.id, ended):
            return
        result = TrialResult.read(record, live)
        if result.status == "pending" and not result.metrics:
            return
        rows = record.rows()  # Read after the status, so that an ended trial has them all.
        name = f"{label(result.swept, result.algorithm)} seed={result.seed}"
        if record.id not in self.runs:
            tags = {TRIAL: record.id, "mlflow.parentRunId": self.runs[_PARENT]}
            self._create(record.id, name, rows[0]["time"] if rows else time.time(), tags)
        if STATUS not in self.tags[record.id]:
            self._describe_trial(record)
        closing = result.status == "finished" and tags.get(ENDED) != str(ended)
        # Under `stop.seconds` a retry can end short of what its first attempt had sent.
        if closing and rows and rows[-1]["step"] < self.sent.get(record.id, 0):
            rows[-1]["step"] = self.sent[record.id] + 1
        self._send_rows(record.id, rows)
        if result.status not in RUN_STATUS:
            self._open(record.id)
        elif tags.get(STATUS) != result.status or not self._is_whole(record.id, ended):
            said = {"rayirl.error": result.error or "", "rayirl.notes": " ".join(result.notes)}
            self._set_or_clear(record.id, said)
            send = partial(self._send_files, record, result)
            self._mark_files(record.id, self._uploaded(record.id, send))
            if result.status == "pruned":  # MLflow has no such status, so its name says it too.
                self.client.update_run(self.runs[record.id], name=f"{name[:240]} (pruned)")
            self._close(record.id, result.status, ended)

    def _describe_trial(self, record: TrialRecord) -> None:
        trial = record.stored
        params, run = run_contents.params(trial), self.runs[record.id]
        for start in range(0, len(params), PARAMS_PER_BATCH):
            self.client.log_batch(run, params=params[start : start + PARAMS_PER_BATCH])
        self._log(record.id, run_contents.swept_numbers(trial, self.record.created))
        if inputs := run_contents.demonstrations(self.record, trial):
            self.client.log_inputs(run, inputs)
        configuration = {"configuration": label(trial.swept, trial.algorithm)[:TAG_LENGTH]}
        self._tag(record.id, self._versions() | configuration | {STATUS: "running"})

    def _send_report(self) -> None:
        from rayirl.service.records.reporting import SweepReport  # It brings SciPy and Matplotlib.

        report = SweepReport.of([self.record])
        with scratch_folder() as scratch:
            report.write(folder := Path(scratch, "report"))
            self._mark_files(_PARENT, self._uploaded(_PARENT, partial(self._send, _PARENT, folder)))
        self._log(_PARENT, list(run_contents.curves(report.comparison, self.record.created)))
        said = {
            "rayirl.verdict": report.comparison.overall.verdict.reason,
            "rayirl.notes": " ".join(report.comparison.notes),
        }
        self._tag(_PARENT, {name: text[:TAG_LENGTH] for name, text in said.items()})

    def _log(self, key: str, metrics: list[Metric]) -> None:
        for start in range(0, len(metrics), METRICS_PER_BATCH):
            self.client.log_batch(self.runs[key], metrics[start : start + METRICS_PER_BATCH])

    def _send_rows(self, key: str, rows: list[dict[str, Any]]) -> None:
        """Steps that a retry repeats are skipped."""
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
        """A registered version points at its files, so longer training must not touch them."""
        run, tags = self.runs[record.id], self.tags[record.id]
        folder = tags.get(tracking.MODEL_TAG, "model")
        if ENDED in tags and self.client.search_model_versions(f"run_id = '{run}'"):
            folder = f"model-{result.metrics['env_steps']}"
        record.check_model()
        with scratch_folder() as scratch:
            fs.copy(record.model, copy := Path(scratch, "model"))
            packaging.add_mlflow_files(copy, run)
            self.client.log_artifacts(run, str(copy), folder)
        if folder != "model":
            self._tag(record.id, {tracking.MODEL_TAG: folder})

    def _send(self, key: str, where: fs.StoragePath) -> None:
        with fs.local(where) as path:
            if path.is_dir():
                self.client.log_artifacts(self.runs[key], str(path), path.name)
            elif path.exists() and path.stat().st_size:
                self.client.log_artifact(self.runs[key], str(path))

    def _open(self, key: str) -> None:
        if self.tags[key].get(STATUS) != "running" and key not in self.deleted:
            self._tag(key, {STATUS: "running"})  # First, so that no crash leaves it looking closed.
            self.client.update_run(self.runs[key], "RUNNING")

    def _close(self, key: str, status: str, ended: float) -> None:
        closing = {STATUS: status, ENDED: str(ended)}
        if not closing.items() <= self.tags[key].items() and key not in self.deleted:
            self.client.set_terminated(self.runs[key], RUN_STATUS[status], int(ended * 1000))
            self._tag(key, closing)

    def _ended(self, record: TrialRecord) -> float:
        return float(record.status().get("time", self.record.created))

    def _tag(self, key: str, tags: dict[str, str]) -> None:
        listed = [RunTag(name, value) for name, value in tags.items()]
        self.client.log_batch(self.runs[key], tags=listed)
        self.tags[key] |= tags

    def _versions(self) -> dict[str, str]:
        return {f"version.{name}": value for name, value in self.record.versions.items()}
