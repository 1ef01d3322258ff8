"""The MLflow experiment of a sweep, and the runs that are in it."""

import shlex
from collections.abc import Iterator

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run, ViewType

from rayirl.errors import InputError
from rayirl.service.mirroring import tracking
from rayirl.service.records.record import SweepRecord

SWEEP = "rayirl.sweep"


def experiment_of(client: MlflowClient, record: SweepRecord) -> str:
    """The id of the experiment with the sweep's name, which is created if there is none."""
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
    """A deleted experiment keeps its name, and restoring it restores every run that it had."""
    runs = list(runs_of(client, experiment_id))
    if any(run.data.tags.get(SWEEP) == record.uid for run in runs):
        raise InputError(
            f"The experiment '{record.name}' is in MLflow's bin, with this sweep's runs. To have "
            f"them back: MLFLOW_TRACKING_URI={shlex.quote(tracking.tracking_uri())} mlflow "
            f"experiments restore --experiment-id {experiment_id}"
        )
    client.restore_experiment(experiment_id)
    for run in runs:
        client.delete_run(run.info.run_id)


def runs_of(client: MlflowClient, experiment_id: str, uid: str | None = None) -> Iterator[Run]:
    """Those of the sweep with this uid, or all of them. Deleted ones are included."""
    query, token = f"tags.`{SWEEP}` = '{int(uid, 16):032x}'" if uid else "", None
    while True:
        page = client.search_runs([experiment_id], query, ViewType.ALL, page_token=token)
        yield from page
        if not (token := page.token):
            return
