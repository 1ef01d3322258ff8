"""The MLflow UI, served from this process so that nothing can outlive it."""

import socket
import warnings
from collections.abc import Callable

from rayirl.errors import InputError, redact
from rayirl.service.mirroring import embedded_store, saved_view, tracking
from rayirl.service.privacy import environment
from rayirl.service.records.record import home

LOOPBACK = "127.0.0.1"
_LANDING_PAGE = """<!doctype html><script type="module">
localStorage["mlflow.workflowType_v1"] = '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
try {
  const answer = await fetch("/ajax-api/2.0/mlflow/experiments/search?max_results=1000");
  for (const {experiment_id, tags = []} of (await answer.json()).experiments) {
    const view = tags.find(tag => tag.key == "VIEW_TAG");
    const key = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment_id}"]-ReactComponentState`;
    if (view) localStorage[key] ??= JSON.parse(view.value).state;
  }
} finally {
  location.replace("/#/experiments?workflowType=machine_learning");
}
</script>""".replace("VIEW_TAG", saved_view.TAG)
"""Makes two choices that MLflow keeps only in the browser.

It selects the pages for model training, in place of those for language models. And an experiment
that this browser has not yet opened gets its saved view, in place of one collapsed row.
"""


def serve(port: int, say: Callable[[str], None]) -> None:
    """Serve the UI on the loopback interface until the process is interrupted."""
    uri = tracking.tracking_uri()
    if uri.startswith(("http://", "https://")):
        say(f"MLFLOW_TRACKING_URI names a server with its own UI: {redact(uri)}")
        return
    tracking.require_store()
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        message = f"cannot listen on port {port} ({error.strerror}). Choose one with --port."
        raise InputError(message) from None
    # What `mlflow server` passes to the processes that it starts.
    server = {
        "_MLFLOW_SERVER_FILE_STORE": uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": (home() / embedded_store.ARTIFACTS).as_uri(),
        "_MLFLOW_SGI_NAME": "uvicorn",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        # Its pages probe for features that a local store lacks, and each miss logs an error.
        "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    }
    with listener, tracking.mlflow_settings(), environment(server):
        try:
            tracking.connect()
        except Exception as error:
            raise InputError(f"{tracking.describe_error(error)}.") from None
        import uvicorn
        from starlette.responses import HTMLResponse
        from starlette.routing import Route

        with warnings.catch_warnings(action="ignore"):  # MLflow's own deprecations.
            from mlflow.server.fastapi_app import app

        app.router.routes.insert(0, Route("/sweeps", lambda _: HTMLResponse(_LANDING_PAGE)))
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/sweeps"
        say(f"The MLflow UI is at {address} (Ctrl-C stops it)")
        config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])
