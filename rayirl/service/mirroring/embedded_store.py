"""The SQLite store in RAYIRL_HOME, which MLflow uses unless MLFLOW_TRACKING_URI is set."""

import os
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

from rayirl.errors import InputError
from rayirl.io import fs
from rayirl.service.records.record import home

ARTIFACTS = "mlflow.artifacts"
REBUILD = "It is only a mirror. To rebuild it from the sweeps: rayirl sync SWEEP --rebuild"


def is_used() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def path() -> Path:
    return home() / "mlflow.db"


def uri(file: Path | None = None) -> str:
    """Return the store's URI, with ? and % escaped, since SQLAlchemy would interpret them."""
    return f"sqlite:///{str(file or path()).replace('%', '%25').replace('?', '%3F')}"


def prepare() -> None:
    """Create the store if it is missing, and check that it opens."""
    with fs.using(home(), "write"):
        home().mkdir(parents=True, exist_ok=True)
    with fs.locked(home()):
        if not (path().exists() and path().stat().st_size):
            _create()
    try:  # Check it here, since MLflow would retry for minutes.
        with closing(sqlite3.connect(path(), timeout=30)) as database:
            database.execute("SELECT version_num FROM alembic_version")
    except sqlite3.DatabaseError as error:
        is_damage = not isinstance(error, sqlite3.OperationalError) or "no such" in str(error)
        advice = REBUILD if is_damage else "Check its free space and its permissions"
        raise InputError(f"The MLflow store {path()} does not open ({error}). {advice}") from None


def _create() -> None:
    """Create the store under a temporary name, and then rename it.

    MLflow's migrations are not atomic, and a partly migrated store is unusable.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in home().glob(f".{path().name}.*.part*"):
        fs.remove(leftover)
    with fs.replacing(path()) as scratch:
        SqlAlchemyStore(uri(scratch), (home() / ARTIFACTS).as_uri()).engine.dispose()


def set_aside() -> list[str]:
    """Rename the store, so that the next use creates one. Return a note on where it is kept."""
    if not is_used():
        raise InputError("--rebuild is for the store in RAYIRL_HOME. Unset MLFLOW_TRACKING_URI.")
    kept = path().with_name(f"{path().name}.{datetime.now():%Y%m%d-%H%M%S}")
    if not path().exists():
        return []
    with fs.using(path(), "move"):
        for suffix in ("-journal", ""):
            if os.path.exists(f"{path()}{suffix}"):
                os.replace(f"{path()}{suffix}", f"{kept}{suffix}")
    return [f"The old store is kept as {kept}. Registered models and your own tags are only there."]
