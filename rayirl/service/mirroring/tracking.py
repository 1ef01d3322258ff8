"""Where the MLflow store is, and how to reach it without waiting long."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rayirl.errors import InputError, describe, redact
from rayirl.service.privacy import MLFLOW_PRIVATE, environment
from rayirl.service.records.record import home

if TYPE_CHECKING:
    from mlflow import MlflowClient

MODEL_TAG = "rayirl.model"
"""The folder of a run's newest model, where that is not `model`."""
_IMPATIENT = {
    # By default one call to a server that is down retries for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    return (
        f"sqlite:///{home() / 'mlflow.db'}" if is_embedded() else os.environ["MLFLOW_TRACKING_URI"]
    )


def for_another_machine() -> dict[str, str]:
    """The variables that name the store and log in to it, with a local file by its full path."""
    named = {k: v for k, v in os.environ.items() if k.startswith("MLFLOW_TRACKING_")}
    if tracking_uri().startswith("sqlite:///") and not is_embedded():
        file = os.path.abspath(tracking_uri().removeprefix("sqlite:///"))
        named["MLFLOW_TRACKING_URI"] = f"sqlite:///{file}"
    return named


def require_store() -> None:
    if is_embedded() and not (home() / "mlflow.db").exists():
        raise InputError(
            f"there is no MLflow store in {home()}. Run a sweep, `rayirl sync` one, or set "
            "RAYIRL_HOME."
        )


def artifact_root() -> str | None:
    return (home() / "mlflow.artifacts").as_uri() if is_embedded() else None


def outage(error: Exception) -> str:
    return redact(f"MLflow at {tracking_uri()} could not be used ({redact(describe(error))[:300]})")


@contextmanager
def mlflow_settings() -> Iterator[None]:
    with environment(MLFLOW_PRIVATE, _IMPATIENT):
        yield


def connect() -> "MlflowClient":
    """Call this under `mlflow_settings`."""
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.WARNING)
    if is_embedded():
        home().mkdir(parents=True, exist_ok=True)
    return MlflowClient(tracking_uri())


def download(uri: str, folder: str) -> str:
    """Call this under `mlflow_settings`."""
    from mlflow.artifacts import download_artifacts

    client = connect()
    if uri.startswith("runs:/"):
        run, _, path = uri.removeprefix("runs:/").strip("/").partition("/")
        path = path or client.get_run(run).data.tags.get(MODEL_TAG, "model")
        uri = f"runs:/{run}/{path if path.startswith('model-') else 'model'}"
    # For `models:/`, MLflow drops a store that is passed, and takes the variable's.
    with environment({"MLFLOW_TRACKING_URI": client.tracking_uri}):
        return str(download_artifacts(uri, dst_path=folder))
