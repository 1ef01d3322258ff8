"""What deleting a sweep does to MLflow: its runs go to the bin, unless they are registered."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rayirl.errors import InputError
from rayirl.io.fs import StoragePath
from rayirl.service.mirroring import embedded_store, tracking
from rayirl.service.records.record import SweepRecord


@dataclass(frozen=True)
class SweepRuns:
    """A sweep's runs that are not in the bin. Use it under `tracking.mlflow_settings`."""

    unregistered: list[str] = field(default_factory=list)
    registered: dict[str, str] = field(default_factory=dict)
    """The run of each registered version, by its URI. In the bin, `mlflow gc` would erase it."""

    @classmethod
    def of(cls, record: SweepRecord) -> "SweepRuns":
        """Find the runs. Raises an InputError if a registered model's files are in the sweep."""
        if embedded_store.is_used() and not embedded_store.path().exists():
            return cls()
        from rayirl.service.mirroring.mirror import SWEEP

        client, runs = tracking.connect(), []
        registered: dict[str, str] = {}
        if experiment := client.get_experiment_by_name(record.name):
            query = f"tags.`{SWEEP}` = '{int(record.uid, 16):032x}'"
            search = partial(client.search_runs, [experiment.experiment_id], query)
            runs = [run.info.run_id for run in _all_pages(search)]
        for version in _all_pages(client.search_model_versions):
            uri, source = f"models:/{version.name}/{version.version}", version.source or ""
            if _is_inside(source, record.folder):
                raise InputError(
                    f"{uri} was registered from {source}, and would no longer load. Register it "
                    "from its run instead, and delete that version"
                )
            if run := next((run for run in runs if run == version.run_id or run in source), None):
                registered[uri] = run
        return cls([run for run in runs if run not in registered.values()], registered)

    def move_to_bin(self) -> None:
        if self.unregistered:
            client = tracking.connect()
            for run in self.unregistered:
                client.delete_run(run)


def _is_inside(source: str, folder: StoragePath) -> bool:
    if not isinstance(folder, Path):
        return f"{source}/".startswith(f"s3://{folder.key}/")
    path = Path(unquote(source.removeprefix("file:")) if source.startswith("file:") else source)
    return path.is_absolute() and path.resolve().is_relative_to(folder.resolve())


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))
