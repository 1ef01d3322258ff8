"""A trial's metrics.jsonl, which has a row per iteration."""

import math
import time
from typing import Any

from rayirl.core.training import Metrics, step_of
from rayirl.io import fs, storage

Row = dict[str, Any]
"""An iteration's `step`, `time` and `metrics`, and any scores that were `not_finite`.

The `metrics` of a row that finished a trial hold its exported model's scores. If that model is an
earlier snapshot, `training` holds those of the final weights.
"""
_KEYS = {"step", "time", "metrics", "training", "not_finite"}


def new_row(metrics: Metrics, training: Metrics | None) -> Row:
    """Return the row of an iteration. JSON has no NaN, so such metrics are listed by name."""
    finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
    row = {"step": step_of(metrics), "time": time.time(), "metrics": finite}
    if training:
        row["training"] = {name: x for name, x in training.items() if math.isfinite(x)}
    # A train/ metric is NaN in an iteration that has nothing to average, which is no fault.
    if names := [name for name in metrics if name not in finite and not name.startswith("train/")]:
        row["not_finite"] = names
    return row


def parse(content: bytes) -> tuple[list[Row], bool]:
    """Return the intact rows of a file, and whether any other line is damaged.

    A last line with no line break is not damage: it is being written, or was when its writer died.
    """
    *lines, last = map(storage.from_json_line, content.replace(b"\r\n", b"\n").split(b"\n"))
    return list(filter(_is_row, [*lines, last])), not all(map(_is_row, lines))


class NewRows:
    """Reads only what has been added to a trial's rows. If a retry rewrote them, it reads all."""

    def __init__(self, path: fs.StoragePath) -> None:
        self.path, self.last_line, self.last_start = path, b"", 0

    def read(self) -> list[Row]:
        content = fs.read(self.path, self.last_start) or b""
        if not content.startswith(self.last_line):
            self.last_line, self.last_start = b"", 0
            return self.read()
        end = content.rfind(b"\n") + 1
        start = content.rfind(b"\n", 0, max(end - 1, 0)) + 1
        added = content[len(self.last_line) : end]
        self.last_line, self.last_start = content[start:end], self.last_start + start
        return parse(added)[0]


def _is_row(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and {"step", "time", "metrics"} <= value.keys() <= _KEYS
        and isinstance(value["metrics"], dict)
    )


def latest(rows: list[Row]) -> Metrics:
    """Return the last value of each metric, omitting those whose last value was not finite."""
    found: Metrics = {}
    for row in rows:
        found |= row["metrics"]
        for name in row.get("not_finite", ()):
            found.pop(name, None)
    return found


def training_metrics(row: Row) -> Metrics:
    """Return the metrics of the weights in training at a row's step, not of an older snapshot."""
    metrics = row["metrics"]
    if metrics.get("model/env_steps", row["step"]) >= row["step"]:
        return dict(metrics)
    own = {name: x for name, x in metrics.items() if not name.startswith(("eval/", "truth/"))}
    return own | row.get("training", {})


def curve(rows: list[Row], metric: str) -> list[tuple[float, float]]:
    """Return the learning curve of a metric, as pairs of step and value."""
    values = (training_metrics(row).get(metric) for row in rows)
    return [(row["step"], x) for row, x in zip(rows, values, strict=True) if x is not None]
