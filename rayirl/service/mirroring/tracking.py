"""Where the MLflow store is, and how to connect to it with short timeouts."""

import logging
import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayirl.errors import InputError, describe, redact, suggest
from rayirl.io.fs import StoragePath
from rayirl.service.mirroring import embedded_store
from rayirl.service.privacy import MLFLOW_PRIVATE, environment
from rayirl.service.records.record import home

if TYPE_CHECKING:
    from mlflow import MlflowClient

MODEL_TAG = "rayirl.model"
"""The folder of a run's newest model, where that is not `model`."""
_FORWARDED = ("MLFLOW_TRACKING_", "MLFLOW_WORKSPACE")
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_BAD_REFERENCE = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
"""The error codes of a store that works, and has nothing by the name that it was given."""
_CLIENT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}
"""Short timeouts and no output. By default, a call to a dead server retries for four minutes."""


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded_store.uri()


def for_another_machine() -> dict[str, str]:
    """Return the variables that name the store and log in to it, with any file's path absolute."""
    named = {k: v for k, v in os.environ.items() if k.startswith(_FORWARDED)}
    if tracking_uri().startswith("sqlite:///") and not embedded_store.is_used():
        file = os.path.abspath(tracking_uri().removeprefix("sqlite:///"))
        named["MLFLOW_TRACKING_URI"] = f"sqlite:///{file}"
    return named


def adopt(variables: dict[str, str]) -> None:
    """Use another machine's store, unless this one names its own.

    A variable that names a certificate is skipped if this machine lacks the file.
    """
    if embedded_store.is_used():
        usable = {k: v for k, v in variables.items() if "CERT_PATH" not in k or os.path.exists(v)}
        os.environ.update(usable)


def require_store() -> None:
    """Raise an InputError if the embedded store is in use and does not exist."""
    if embedded_store.is_used() and not embedded_store.path().exists():
        advice = "Run a sweep, `rayirl sync` one, or set RAYIRL_HOME"
        raise InputError(f"there is no MLflow store in {home()}. {advice}.")


def artifact_root(storage: StoragePath) -> str | None:
    """Return where a new experiment keeps its artifacts, or None to let a server choose.

    With a database as the store, MLflow's default would be ./mlruns.
    """
    if not tracking_uri().startswith(_DATABASES):
        return None
    root = (home() if embedded_store.is_used() else storage) / embedded_store.ARTIFACTS
    return root.as_uri() if isinstance(root, Path) else f"s3://{root.key}"


def describe_error(error: Exception) -> str:
    """Describe an error from the store, and how to fix it."""
    if isinstance(error, InputError):
        return str(error).rstrip(".")
    uri, cause = tracking_uri(), redact(describe(error)).partition("\n")[0][:300]
    advice = "Check MLFLOW_TRACKING_URI and the server"
    if "out-of-date database schema" in cause:
        cause = "its schema is that of another version of MLflow"
        advice = f"Back it up, and run: mlflow db upgrade {shlex.quote(uri)}"
    elif embedded_store.is_used():
        advice = embedded_store.REBUILD
    return redact(f"MLflow at {uri} could not be used ({cause}). {advice}")


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """Within the block, turn off MLflow's telemetry, retries and progress output."""
    with environment(MLFLOW_PRIVATE, _CLIENT_SETTINGS):
        yield


def connect() -> "MlflowClient":
    """Return a client of the store, creating the embedded one if need be.

    Call this under `mlflow_settings`.
    """
    from mlflow import MlflowClient

    for name in ("alembic", "mlflow.store.db.utils"):  # Both log the creation of a store.
        logging.getLogger(name).setLevel(logging.WARNING)
    if embedded_store.is_used():
        embedded_store.prepare()
    return MlflowClient(tracking_uri())


def download(uri: str, folder: str) -> str:
    """Download a model from a `runs:/` or `models:/` URI into `folder`, and return its path.

    Call this under `mlflow_settings`.
    """
    from mlflow.artifacts import download_artifacts

    client = connect()
    uri = _run_model(client, uri) if uri.startswith("runs:/") else _registered_model(client, uri)
    # For `models:/`, MLflow ignores a tracking URI that is passed, and reads the variable.
    with environment({"MLFLOW_TRACKING_URI": client.tracking_uri}):
        return str(download_artifacts(uri, dst_path=folder))


def _run_model(client: "MlflowClient", uri: str) -> str:
    """Return the URI of a run's model. Raises an InputError if there is no such run or model."""
    run_id, _, path = uri.removeprefix("runs:/").strip("/").partition("/")
    if (run := _find(client.get_run, run_id)) is None:
        raise InputError(redact(f"MLflow at {tracking_uri()} has no run with that id."))
    path = path or run.data.tags.get(MODEL_TAG, "model")
    path = path if path.startswith("model-") else "model"
    if not client.list_artifacts(run_id, path):
        raise InputError(f"that run has no artifact '{path}'. Name the run of a finished trial.")
    return f"runs:/{run_id}/{path}"


def _registered_model(client: "MlflowClient", uri: str) -> str:
    """Return a `models:/` URI as it is, or raise an InputError that says what is registered."""
    reference = uri.removeprefix("models:/").strip("/")
    if re.fullmatch(r"m-[0-9a-f]{32}", reference):  # The id of a logged model, which has no name.
        return uri
    name, _, version = reference.partition("/")
    name, alias = name.rsplit("@", 1) if "@" in name and not version else (name, "")
    if (model := _find(client.get_registered_model, name)) is None:
        names = [each.name for each in client.search_registered_models(max_results=1000)]
        hint = suggest(name, names) or "Register one from a run's artifacts."
        where = f"The registry is that of {redact(tracking_uri())}."
        raise InputError(f"'{name}' is not registered. {hint} {where}")
    if not model.latest_versions:
        raise InputError(f"'{name}' is registered, but has no versions.")
    stages = {"latest", *(each.current_stage.lower() for each in model.latest_versions)}
    if (
        version.lower() in stages
        or (version.isdecimal() and _find(client.get_model_version, name, version))
        or (alias and _find(client.get_model_version_by_alias, name, alias))
    ):
        return uri
    wanted = f"alias '{alias}'" if alias else f"version '{version}'"
    problem = f"'{name}' has no {wanted}" if alias or version else "it names no version"
    newest = max(int(each.version) for each in model.latest_versions)
    aliases = "".join(f", or models:/{name}@{each}" for each in model.aliases)
    raise InputError(f"{problem}. Give models:/{name}/{newest}, which is the newest{aliases}.")


def _find(get: Callable[..., Any], *names: str) -> Any:
    """Return `get(*names)`, or None if the store answers that it has no such thing."""
    from mlflow import MlflowException

    try:
        return get(*names)
    except MlflowException as error:
        if error.error_code in _BAD_REFERENCE:
            return None
        raise
