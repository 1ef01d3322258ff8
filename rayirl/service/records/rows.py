"""A trial's metrics.jsonl, which has a row per iteration."""

import math
import time
from typing import Any

from rayirl.core.training import Metrics
from rayirl.io import storage

Row = dict[str, Any]
"""An iteration's `step`, `time` and `metrics`, and any scores that were `not_finite`.

The `metrics` of a row that finished a trial hold its exported model's scores. If that model is an
earlier snapshot, `training` holds those of the final weights.
"""
_KEYS = {"step", "time", "metrics", "training", "not_finite"}


def new_row(metrics: Metrics, training: Metrics | None) -> Row:
    finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
    row = {"step": metrics["env_steps"], "time": time.time(), "metrics": finite}
    if training:
        row["training"] = {name: x for name, x in training.items() if math.isfinite(x)}
    # A train/ metric is NaN in an iteration that has nothing to average, which says nothing.
    if spoilt := [name for name in metrics if name not in finite and not name.startswith("train/")]:
        row["not_finite"] = spoilt
    return row


def parse(content: bytes) -> tuple[list[Row], bool]:
    """The intact rows of a file, and whether any other line is damaged.

    A last line with no line break is being written, or was when its writer died.
    """
    *lines, unended = map(storage.from_json_line, content.replace(b"\r\n", b"\n").split(b"\n"))
    return list(filter(_is_row, [*lines, unended])), not all(map(_is_row, lines))


def _is_row(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and {"step", "time", "metrics"} <= value.keys() <= _KEYS
        and isinstance(value["metrics"], dict)
    )


def latest(rows: list[Row]) -> Metrics:
    """The last value of each metric, unless that was not finite."""
    found: Metrics = {}
    for row in rows:
        found |= row["metrics"]
        for name in row.get("not_finite", ()):
            found.pop(name, None)
    return found


def training_metrics(row: Row) -> Metrics:
    """The metrics of the weights that were in training at the row's step."""
    metrics = row["metrics"]
    if metrics.get("model/env_steps", row["step"]) >= row["step"]:
        return dict(metrics)
    own = {name: x for name, x in metrics.items() if not name.startswith(("eval/", "truth/"))}
    return own | row.get("training", {})


def curve(rows: list[Row], metric: str) -> list[tuple[float, float]]:
    values = (training_metrics(row).get(metric) for row in rows)
    return [(row["step"], x) for row, x in zip(rows, values, strict=True) if x is not None]
