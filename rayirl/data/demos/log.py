"""The rows of a log as arrays, before they are cut into episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rayirl.data.demos.demonstrations import Leaves, Origin, take
from rayirl.errors import InputError

FLAGS = ("terminated", "truncated", "done")


@dataclass
class Log:
    """`arrays` has what the files have of action, reward and the flags."""

    obs: Leaves
    next_obs: Leaves
    arrays: dict[str, np.ndarray]
    origin: Origin

    def __getitem__(self, rows: Any) -> "Log":
        parts = (take(each, rows) for each in (self.obs, self.next_obs, self.arrays))
        return Log(*parts, self.origin.take(rows))  # type: ignore[call-arg, arg-type]

    @property
    def has_flags(self) -> bool:
        return bool(self.arrays.keys() & set(FLAGS))

    def flag(self, *names: str) -> np.ndarray:
        found = [self.arrays[name] for name in names if name in self.arrays]
        return np.any(found, axis=0) if found else np.zeros(len(self.origin.row), bool)

    def lacks_action(self) -> np.ndarray:
        """[N]: whether the row's action is empty."""
        return is_empty(self.arrays["action"])

    def jumps(self) -> np.ndarray:
        """[N - 1]: whether the next row starts elsewhere than this one ended."""
        jumped = np.zeros(len(self.origin.row) - 1, bool)
        for path, after in self.next_obs.items():
            jumped |= (after[:-1] != self.obs[path][1:]).any(tuple(range(1, after.ndim)))
        return jumped


def is_empty(values: np.ndarray) -> np.ndarray:
    """[N]: whether a row of `values` is all NaN."""
    rows = values.reshape(len(values), -1)
    empty = np.isnan(rows[:, :1]).any(1)
    empty[empty] = np.isnan(rows[empty]).all(1)
    return empty


def concatenate(logs: list[Log]) -> Log:
    """Join the logs of several files, which must have the same columns."""
    if len(logs) == 1:
        return logs[0]
    parts = []
    for part, prefix in {"obs": "obs", "next_obs": "next_obs", "arrays": ""}.items():
        each = [getattr(log, part) for log in logs]
        layouts = [{prefix + key: v.shape[1:] for key, v in found.items()} for found in each]
        for log, layout in zip(logs, layouts, strict=True):
            if differing := sorted(layout.items() ^ layouts[0].items()):
                raise InputError(
                    f"{log.origin} and {logs[0].origin} differ in their columns for "
                    f"{differing[0][0]}. Every file needs the same ones."
                )
        parts.append({key: np.concatenate([found[key] for found in each]) for key in each[0]})
    origins = [log.origin for log in logs]
    origin = Origin(
        [each.files[0] for each in origins],
        np.repeat(np.arange(len(logs)), [len(each.row) for each in origins]),
        np.concatenate([each.episode for each in origins]),
        np.concatenate([each.row for each in origins]),
    )
    return Log(parts[0], parts[1], parts[2], origin)
