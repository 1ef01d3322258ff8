"""From tables with a row per step to whole episodes: our own table, RLlib's, and people's logs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rayirl.demos.columns import FLAGS, RERECORD, RLLIB, Columns, Picker, is_rllib
from rayirl.demos.demonstrations import Demonstrations, Leaves, Origin, check_size, take
from rayirl.errors import InputError
from rayirl.sheets.sheet import Sheet


@dataclass
class Log:
    """Rows of all the files. `arrays` has what the files have of action, reward and the flags."""

    obs: Leaves
    next_obs: Leaves
    arrays: dict[str, np.ndarray]
    origin: Origin

    def __getitem__(self, rows: Any) -> "Log":
        parts = (take(each, rows) for each in (self.obs, self.next_obs, self.arrays))
        return Log(*parts, self.origin.take(rows))  # type: ignore[call-arg, arg-type]

    def flag(self, *names: str) -> np.ndarray:
        found = [self.arrays[name] for name in names if name in self.arrays]
        return np.any(found, axis=0) if found else np.zeros(len(self.origin.row), bool)

    def jumps(self) -> np.ndarray:
        """[N - 1]: whether the next row starts elsewhere than this one ended."""
        jumped = np.zeros(len(self.origin.row) - 1, bool)
        for path, after in self.next_obs.items():
            jumped |= (after[:-1] != self.obs[path][1:]).any(tuple(range(1, after.ndim)))
        return jumped


def read_logs(sheets: Iterable[Sheet], columns: Columns, source: object) -> Demonstrations:
    logs, steps, rllib = [], 0, False
    for sheet in sheets:
        rllib = not columns.model_fields_set and is_rllib(sheet)
        check_size(source, steps := steps + len(sheet.rows))
        if len(sheet.rows):
            logs.append(_pick(Picker(sheet, RLLIB if rllib else columns)))
    if not logs:
        raise InputError(f"{source} holds no episodes.")
    log, same = _by_episode(_concatenate(logs), ids_span_files=rllib)
    if rllib:
        _refuse_repeats(log, same)
    names = columns.obs if len(columns.obs) > 1 else ()
    return _episodes(log, same, names)


def _pick(picker: Picker) -> Log:
    obs, sheet = picker.part("obs", required=True) or {}, picker.sheet
    found = {role: picker.array(role, role == "action") for role in ("action", "reward", *FLAGS)}
    arrays = {role: values for role, values in found.items() if values is not None}
    if "reward" in arrays and np.isnan(arrays["reward"]).all():
        del arrays["reward"]
    if not picker.columns.model_fields_set:  # Without `columns`, a gap is likelier a mistake.
        if picker.labels is None and not arrays.keys() & set(FLAGS):
            raise picker.missing("episode", "episode")
        if arrays.keys() & set(FLAGS) == {"truncated"}:
            raise picker.missing("terminated", "terminated")
    next_obs = picker.part("next_obs") or {}
    shapes = [{path: each.shape[1:] for path, each in part.items()} for part in (obs, next_obs)]
    if next_obs and shapes[0] != shapes[1]:
        sizes = [sum(each[0].size for each in part.values()) for part in (obs, next_obs)]
        raise InputError(
            f"{sheet.path}: obs has {sizes[0]} values in a row and next_obs {sizes[1]}, or their "
            "parts differ. Is a column missing?"
        )
    none = np.zeros(len(sheet.rows), np.int32)
    labels = none if picker.labels is None else picker.labels
    return Log(obs, next_obs, arrays, Origin([str(sheet.path)], none, labels, sheet.rows))


def _concatenate(logs: list[Log]) -> Log:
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


def _by_episode(log: Log, ids_span_files: bool) -> tuple[Log, np.ndarray]:
    """The rows of each id together, and [N - 1]: whether the next row has this one's id.

    People's files each count from 0, so an id goes on in the next file only where its steps do.
    """
    ids = pd.factorize(log.origin.episode)[0]
    if not ids_span_files:
        goes_on = (np.diff(ids) == 0) & ~log.jumps() & bool(log.next_obs)
        scope = np.cumsum(np.r_[False, (np.diff(log.origin.file) != 0) & ~goes_on])
        ids = pd.factorize(scope * len(ids) + ids)[0]
    if (np.diff(ids) < 0).any():  # Envs that run side by side write their steps in turn.
        order = np.argsort(ids, kind="stable")
        log, ids = log[order], ids[order]
    return log, np.diff(ids) == 0


def _refuse_repeats(log: Log, same: np.ndarray) -> None:
    """An episode that starts over in a later file. Equal steps as such are ordinary."""
    origin, starts = log.origin, np.flatnonzero(np.r_[True, ~same])
    breaks = same & (np.diff(origin.file) != 0) & (log.flag(*FLAGS)[:-1] | log.jumps())
    for row in (np.flatnonzero(breaks) + 1).tolist():
        earlier = slice(starts[np.searchsorted(starts, row) - 1], row)
        equal = [(v[earlier] == v[row]).all(tuple(range(1, v.ndim))) for v in log.obs.values()]
        if (found := np.all(equal, axis=0)).any():
            first = origin.files[origin.file[earlier][found.argmax()]]
            raise InputError(f"{origin.of(row)}: it repeats the rows of {first}. {RERECORD}")


def _episodes(log: Log, same: np.ndarray, obs_names: tuple[str, ...]) -> Demonstrations:
    flagged, notes = log.flag(*FLAGS), []
    last = np.r_[~same, True] | flagged
    if log.next_obs:
        if (jumps := log.jumps() & ~last[:-1]).any():
            notes.append(
                f"{jumps.sum():,} steps do not start where the one before ended, first at "
                f"{log.origin.of(int(jumps.argmax()) + 1)}."
            )
        if log.arrays.keys() & set(FLAGS) and (unfinished := np.sum(last & ~flagged)):
            notes.append(f"{unfinished:,} unfinished episodes are kept, as truncated.")
    else:
        log, last = _with_next_obs(log, same, notes)
    if not log.arrays.keys() & {"terminated", "done"}:
        notes.append("No column says which episodes terminated, so all count as truncated.")
    terminated = log.flag("terminated")
    if "terminated" not in log.arrays:
        terminated = log.flag("done") & ~log.flag("truncated")
    told_apart = bool(log.arrays.keys() & {"terminated", "truncated"})
    return Demonstrations(
        obs=log.obs,
        action=_whole_if_possible(log.arrays["action"]),
        next_obs=log.next_obs,
        terminated=terminated,
        truncated=last & ~terminated,
        reward=log.arrays.get("reward"),
        origin=log.origin,
        ends_known=told_apart or not terminated.any(),
        obs_names=obs_names,
        notes=tuple(notes),
    )


def _with_next_obs(log: Log, same: np.ndarray, notes: list[str]) -> tuple[Log, np.ndarray]:
    """Each row leads to the next. A row with no action holds an episode's last observation.

    Returns the steps that have a next observation, and which of them are last.
    """
    action, flagged = log.arrays["action"], log.flag(*FLAGS)
    idle = np.isnan(action.reshape(len(action), -1)).all(1) & np.r_[False, same]
    final = idle & (np.r_[~same, True] | flagged | np.r_[False, flagged[:-1]])
    before_final = np.r_[final[1:], False]
    kept = (np.r_[same, False] & ~flagged & ~final) | (before_final & ~final)
    arrays = dict(log.arrays)
    for name in arrays.keys() - {"action"}:  # Some loggers put the end and its reward on that row.
        moved = np.where(before_final, np.nan_to_num(np.roll(arrays[name], -1)), 0)
        arrays[name] = arrays[name] + moved.astype(arrays[name].dtype)
    lost = ~kept & ~final
    if "reward" in arrays:  # Onto the step before, so that returns stay whole.
        arrays["reward"] += np.roll(np.where(lost, np.nan_to_num(arrays["reward"]), 0), -1)
    if lost.any():
        notes.append(
            f"Dropped the last step of {lost.sum():,} episodes: with no next_obs, where it led is "
            "unknown. Those episodes count as truncated."
        )
    if (lost & log.flag("terminated", "done")).any():
        notes.append(
            "A reward cannot learn from ends that it does not see. Log each episode's last "
            "observation, as one more row with no action."
        )
    rows = np.flatnonzero(kept)
    steps = Log(log.obs, {}, arrays, log.origin)[rows]
    steps.next_obs = take(log.obs, rows + 1)
    return steps, ~kept[rows + 1]


def _whole_if_possible(action: np.ndarray) -> np.ndarray:
    """An empty cell, or a spreadsheet, turns a column of choices into floats."""
    whole = action.ndim == 1 and action.dtype.kind == "f" and (np.abs(action) < 2**31).all()
    return action.astype(np.int64) if whole and (action % 1 == 0).all() else action
