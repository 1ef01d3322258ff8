"""The saved view of an experiment's runs: its trials, best first, with their scores as columns.

MLflow keeps a saved view as an experiment's tag, and lists it under Views.
"""

import json

from rayirl.service.records.record import SweepRecord

KEY, NAME = "trials", "Trials by score"
TAG = f"mlflow.sharedViewState.{KEY}"
MAX_SWEPT_COLUMNS = 8
CHARACTER_WIDTH, MIN_WIDTH, MAX_WIDTH = 7, 200, 600
"""Widths in pixels, for columns that MLflow would cut: the runs' names and scores."""


def of(record: SweepRecord) -> str:
    """Return the value of the tag. A table that is sorted by a metric does not nest its runs."""
    from rayirl.service.mirroring import run_contents  # It imports MLflow, which is slow.

    tune, trial = record.experiment.tune, next(iter(record.trials.values()), None)
    swept = list(run_contents.numeric_swept(trial.stored)) if trial else []
    metrics = [run_contents.SCORE, "env_steps" if record.experiment.dataset is None else "updates"]
    columns = [f"metrics.`{key}`" for key in metrics + swept[:MAX_SWEPT_COLUMNS]]
    length = len(run_contents.run_name(trial.stored) if trial else "") + len(" (pruned)")
    width = min(max(CHARACTER_WIDTH * length + 80, MIN_WIDTH), MAX_WIDTH)
    state = {
        "orderByKey": columns[0],
        "orderByAsc": tune.mode == "min",
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", *columns],
        "columnWidths": {"attributes.`Run Name`": width, columns[0]: MIN_WIDTH},
    }
    created = int(record.created * 1000)
    return json.dumps({"name": NAME, "createdAt": created, "state": json.dumps(state)})


def link(experiment_id: str) -> str:
    """Return the view's address, relative to the UI's page."""
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey={KEY}"
