"""The switches that keep Ray and MLflow from calling, or listening to, other machines."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled://none"}
RAY_PRIVATE = NO_USAGE_REPORTS | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, that variable binds Ray to 127.0.0.1 on any system, with no address look-up."""
MLFLOW_PRIVATE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


@contextmanager
def environment(
    forced: Mapping[str, str], defaults: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Set environment variables for the block. `defaults` apply only where a variable is unset."""
    changes = {name: value for name, value in (defaults or {}).items() if name not in os.environ}
    changes |= forced
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
