"""Demonstrations from tables with a row per step: the flat table, RLlib's, and users' logs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from rayirl.data.demos.clocks import find_clocks
from rayirl.data.demos.columns import FLAGS, RERECORD, RLLIB, Columns, as_kind, is_rllib
from rayirl.data.demos.demonstrations import Demonstrations, check_size, move_ends_back, take
from rayirl.data.demos.log_reader import Log, LogReader, concatenate, is_empty
from rayirl.data.demos.order import put_in_order
from rayirl.data.demos.table_files import is_own, stored_feature_names, stored_notes
from rayirl.data.sheets.sheet import Sheet
from rayirl.errors import InputError

LAST_ROW = (
    "With no actions and no next_obs, an episode's last row is read as the observation that it "
    "ended on. If it is the one before, add that row."
)
_RESTARTS = "restarts"
"""The key in `Log.arrays` of the mask of rows at which a clock restarts."""


def read_logs(
    sheets: Iterable[Sheet],
    columns: Columns,
    actions: tuple[str, ...] | str | None,
    source: object,
    keeps_returns: bool = True,
) -> Demonstrations:
    """Read the tables as one log, and split it into episodes.

    `actions` lists the actions' words, or gives their kind. `source` names the data in messages.
    `keeps_returns` is as in `Demonstrations`.
    """
    words, kind = (actions, "discrete") if isinstance(actions, tuple) else ((), actions)
    logs, stored = [], []
    notes: list[str] = []
    steps = 0
    integers = own = True
    for sheet in sheets:
        rllib = not columns.model_fields_set and is_rllib(sheet)
        check_size(source, steps := steps + len(sheet.rows))
        if len(sheet.rows):
            reader = LogReader(sheet, RLLIB if rllib else columns)
            log = reader.read(words)
            logs.append(log if rllib else _in_order(log, reader, notes))
            notes += [*sheet.notes, *reader.notes()]
            stored.append(stored_notes(sheet))
            integers = integers and reader.has_integer_actions()
            own = own and is_own(sheet)
    if not logs:
        raise InputError(f"{source} holds no episodes.")
    log, same = _group_by_episode(concatenate(logs), ids_span_files=rllib)
    if rllib:
        _refuse_repeats(log, same)
    demos = _split_episodes(log, same, notes, keeps_returns)
    action, is_inferred = demos.action, demos.has_actions and (kind or not own)
    action, guesses = as_kind(action, kind, integers) if is_inferred else (action, [])
    if len(stored) == 1 and stored[0] is not None:
        notes = stored[0]
    return replace(
        demos,
        action=action,
        obs_names=columns.obs if len(columns.obs) > 1 else (),
        feature_names=stored_feature_names(sheet) or _feature_names(demos, columns),
        action_words=words,
        reading_notes=tuple(dict.fromkeys(notes)),
        action_notes=tuple(guesses),
    )


def _feature_names(demos: Demonstrations, columns: Columns) -> tuple[str, ...]:
    """Return the keys of columns such as `obs.speed`, or else the names given as `columns.obs`."""
    keys = tuple(path[1:] for path in demos.obs if path[1:2].isalpha())
    return keys or (columns.obs if "obs" in columns.model_fields_set else ())


def _in_order(log: Log, reader: LogReader, notes: list[str]) -> Log:
    """Return one file's rows in order, with those marked at which a clock restarts."""
    episode = pd.factorize(log.origin.episode)[0]
    restarts = np.zeros(len(log), bool)
    if clocks := find_clocks(reader, episode):
        order = put_in_order(log, episode, reader.ids is not None, clocks)
        restarts[1:] = order.restarts
        notes += order.notes
        if (np.diff(order.rows) < 0).any():
            log = log[order.rows]
    if reader.ids is None and not log.has_flags and not restarts.any():
        if not reader.columns.model_fields_set:
            raise reader.missing("episode", "episode")
        notes.append("No column tells episodes apart, so a file is read as one episode.")
    log.arrays[_RESTARTS] = restarts
    return log


def _group_by_episode(log: Log, ids_span_files: bool) -> tuple[Log, np.ndarray]:
    """Return the log with each id's rows together, and a mask `same` [N - 1].

    `same` says that the next row has this row's id, and that no clock restarts there. Users' files
    often each number their episodes from 0, so unless `ids_span_files`, an id continues into the
    next file only if `next_obs` matches that file's first `obs`.
    """
    ids = pd.factorize(log.origin.episode)[0]
    if not ids_span_files:
        continues = (np.diff(ids) == 0) & ~log.jumps() & bool(log.next_obs)
        scope = np.cumsum(np.r_[False, (np.diff(log.origin.file) != 0) & ~continues])
        ids = pd.factorize(scope * len(ids) + ids)[0]
    if (np.diff(ids) < 0).any():  # Parallel envs interleave their steps.
        order = np.argsort(ids, kind="stable")
        log, ids = log[order], ids[order]
    restarts = log.arrays.pop(_RESTARTS, np.zeros(len(ids), bool))
    return log, (np.diff(ids) == 0) & ~restarts[1:]


def _refuse_repeats(log: Log, same: np.ndarray) -> None:
    """Raise if an episode starts over in a later file, at an observation that it already had.

    Repeated observations alone are normal, so only discontinuities between files are checked.
    """
    origin = log.origin
    starts = np.flatnonzero(np.r_[True, ~same])
    breaks = same & (np.diff(origin.file) != 0) & (log.flag(*FLAGS)[:-1] | log.jumps())
    for row in (np.flatnonzero(breaks) + 1).tolist():
        earlier = slice(starts[np.searchsorted(starts, row) - 1], row)
        equal = [(v[earlier] == v[row]).all(tuple(range(1, v.ndim))) for v in log.obs.values()]
        if (found := np.all(equal, axis=0)).any():
            first = origin.files[origin.file[earlier][found.argmax()]]
            raise InputError(f"{origin.of(row)}: it repeats the rows of {first}. {RERECORD}")


def _split_episodes(
    log: Log, same: np.ndarray, notes: list[str], keeps_returns: bool
) -> Demonstrations:
    """Split the rows into episodes, and add what was dropped or assumed to `notes`.

    A last step with no next observation is kept if it is terminal, and is otherwise dropped.
    """
    flagged = log.flag(*FLAGS)
    first, last = np.r_[True, ~same], np.r_[~same, True]
    if flagged[first].sum() > flagged.sum() / 2 and not flagged[last].any():
        notes.append(
            "The end flags are on the first rows of episodes. If the rows are newest first, "
            "reverse them or give `columns: {time: NAME}`. A flag must mark the last row."
        )
    if log.next_obs:
        last |= flagged
        notes += _notes_on_next_obs(log, last)
        missing = _fill_next_obs(log, last)
    else:
        log, last, missing = _with_next_obs(log, same)
        notes += [] if "action" in log.arrays else [LAST_ROW]
    if (dropped := missing & (~_terminated(log) | log.lacks_action())).any():
        last, reward = move_ends_back(dropped, last, log.arrays.get("reward"), notes, keeps_returns)
        log.arrays |= {} if reward is None else {"reward": reward}
        log, last, missing = log[~dropped], last[~dropped], missing[~dropped]
    if not log.arrays.keys() & {"terminated", "done"}:
        notes.append("No column says which episodes terminated, so all count as truncated.")
    terminated = _terminated(log)
    has_separate_flags = bool(log.arrays.keys() & {"terminated", "truncated"})
    return Demonstrations(
        obs=log.obs,
        action=log.arrays.get("action", np.zeros(len(log), int)),
        has_actions="action" in log.arrays,
        next_obs=log.next_obs,
        terminated=terminated,
        truncated=last & ~terminated,
        reward=log.arrays.get("reward"),
        has_next_obs=~missing,
        origin=log.origin,
        ends_known=has_separate_flags or not terminated.any(),
        keeps_returns=keeps_returns,
    )


def _terminated(log: Log) -> np.ndarray:
    """Return a mask [N] of the terminal rows: `terminated`, or else `done` and not `truncated`."""
    if "terminated" in log.arrays:
        return log.flag("terminated")
    return log.flag("done") & ~log.flag("truncated")


def _notes_on_next_obs(log: Log, last: np.ndarray) -> list[str]:
    """Return notes on discontinuities inside episodes, and on episodes with no end flag."""
    notes = []
    if (jumps := log.jumps() & ~last[:-1]).any():
        notes.append(
            f"{jumps.sum():,} steps do not start where the one before ended, first at "
            f"{log.origin.of(int(jumps.argmax()) + 1)}."
        )
    if log.has_flags and (unfinished := np.sum(last & ~log.flag(*FLAGS))):
        notes.append(f"{unfinished:,} unfinished episodes are kept, as truncated.")
    return notes


def _fill_next_obs(log: Log, last: np.ndarray) -> np.ndarray:
    """Replace each last step's empty `next_obs` by its `obs`, and return a mask [N] of those.

    NaN made integer observations floats, so their dtype is restored where that loses nothing.
    """
    missing = last & np.all([is_empty(values) for values in log.next_obs.values()], axis=0)
    if not missing.any():
        return missing
    for path, obs in log.obs.items():
        filled = log.next_obs[path].copy()
        filled[missing] = obs[missing]
        is_whole = obs.dtype.kind != "f" and (filled % 1 == 0).all()
        is_narrow = is_whole and (filled.astype(obs.dtype) == filled).all()
        log.next_obs[path] = filled.astype(obs.dtype) if is_narrow else filled
    return missing


def _with_next_obs(log: Log, same: np.ndarray) -> tuple[Log, np.ndarray, np.ndarray]:
    """Take each step's next observation from the row after it.

    A row with no action holds an episode's last observation, and is not a step. Returns the steps,
    a mask of the last ones, and a mask of those that have no next observation.
    """
    flagged = log.flag(*FLAGS)
    no_action = log.lacks_action() if "action" in log.arrays else np.r_[~same, True] | flagged
    no_action &= np.r_[False, same]
    final = no_action & (np.r_[~same, True] | flagged | np.r_[False, flagged[:-1]])
    before_final = np.r_[final[1:], False]
    has_next = (np.r_[same, False] & ~flagged) | before_final
    arrays = dict(log.arrays)
    if "reward" in arrays:  # Some loggers write a reward on the row after its step.
        arrays["reward"] = np.where(has_next, arrays["reward"], np.nan_to_num(arrays["reward"]))
    for name in arrays.keys() - {"action"}:  # Some loggers put the end and its reward on that row.
        moved = np.where(before_final, np.nan_to_num(np.roll(arrays[name], -1)), 0)
        arrays[name] = arrays[name] + moved.astype(arrays[name].dtype)
    rows = np.flatnonzero(~final)
    steps = Log(log.obs, {}, arrays, log.origin)[rows]
    steps.next_obs = take(log.obs, rows + has_next[rows])
    return steps, (~has_next | before_final)[rows], ~has_next[rows]
