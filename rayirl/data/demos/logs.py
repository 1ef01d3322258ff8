"""From tables with a row per step to whole episodes: our own table, RLlib's, and people's logs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from rayirl.data.demos import action_kinds
from rayirl.data.demos.clocks import find_clocks
from rayirl.data.demos.columns import RERECORD, RLLIB, Columns, is_rllib
from rayirl.data.demos.demonstrations import (
    Demonstrations,
    Origin,
    before_dropping,
    check_size,
    take,
)
from rayirl.data.demos.log import FLAGS, Log, concatenate, is_empty
from rayirl.data.demos.order import Order, put_in_order
from rayirl.data.demos.picker import Picker
from rayirl.data.demos.table_files import is_own, stored_notes
from rayirl.data.sheets.sheet import Sheet
from rayirl.errors import InputError

_RESTARTS = "restarts"


def read_logs(
    sheets: Iterable[Sheet], columns: Columns, actions: tuple[str, ...] | str | None, source: object
) -> Demonstrations:
    """Read the tables as one log. `actions` lists their words, or gives their kind."""
    words, kind = (actions, "discrete") if isinstance(actions, tuple) else ((), actions)
    logs, notes, stored, steps = [], list[str](), [], 0
    rllib, integers, own = False, True, True
    for sheet in sheets:
        rllib = not columns.model_fields_set and is_rllib(sheet)
        check_size(source, steps := steps + len(sheet.rows))
        if len(sheet.rows):
            picker = Picker(sheet, RLLIB if rllib else columns)
            log = _pick(picker, words)
            logs.append(log if rllib else _in_order(log, picker, notes))
            notes += picker.notes()
            stored.append(stored_notes(sheet))
            integers, own = integers and picker.writes_integers("action"), own and is_own(sheet)
    if not logs:
        raise InputError(f"{source} holds no episodes.")
    log, same = _by_episode(concatenate(logs), ids_span_files=rllib)
    if rllib:
        _refuse_repeats(log, same)
    demos = _episodes(log, same, notes)
    action, guesses = demos.action, list[str]()
    if kind or not own:
        action, guesses = action_kinds.typed(action, kind, integers)
    if len(stored) == 1 and stored[0] is not None:
        notes = stored[0]
    return replace(
        demos,
        action=action,
        obs_names=columns.obs if len(columns.obs) > 1 else (),
        action_words=words,
        reading_notes=tuple(dict.fromkeys(notes)),
        action_notes=tuple(guesses),
    )


def _pick(picker: Picker, words: tuple[str, ...]) -> Log:
    obs, sheet = picker.part("obs", required=True) or {}, picker.sheet
    found = {"action": picker.actions(words)} | {x: picker.array(x) for x in ("reward", *FLAGS)}
    arrays = {role: values for role, values in found.items() if values is not None}
    if "reward" in arrays and np.isnan(arrays["reward"]).all():
        del arrays["reward"]
    # Without `columns`, a gap is likelier a mistake.
    if not picker.columns.model_fields_set and arrays.keys() & set(FLAGS) == {"truncated"}:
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


def _in_order(log: Log, picker: Picker, notes: list[str]) -> Log:
    """Put one file's rows in order, and mark those at which a counter restarts."""
    episode, restarts = pd.factorize(log.origin.episode)[0], np.zeros(len(log.origin.row), bool)
    if clocks := find_clocks(picker, episode):
        order = put_in_order(Order.as_written(log, episode, picker.labels is not None), clocks)
        restarts[1:] = order.restarts
        notes += order.notes
        if (np.diff(order.rows) < 0).any():
            log = log[order.rows]
    if picker.labels is None and not log.has_flags and not restarts.any():
        if not picker.columns.model_fields_set:
            raise picker.missing("episode", "episode")
        notes.append("No column tells episodes apart, so a file is read as one episode.")
    log.arrays[_RESTARTS] = restarts
    return log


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
    restarts = log.arrays.pop(_RESTARTS, np.zeros(len(ids), bool))
    return log, (np.diff(ids) == 0) & ~restarts[1:]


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


def _episodes(log: Log, same: np.ndarray, notes: list[str]) -> Demonstrations:
    """Cut the rows into episodes. A last step with no next observation is kept if terminal."""
    flagged = log.flag(*FLAGS)
    if flagged[np.r_[True, ~same] & np.r_[same, False]].sum() > flagged.sum() / 2 and (
        not flagged[np.r_[~same, True]].any()
    ):
        notes.append(
            "The end flags are on the first rows of episodes. If the rows are newest first, "
            "reverse them or give `columns: {time: NAME}`. A flag must mark the last row."
        )
    if log.next_obs:
        last = np.r_[~same, True] | flagged
        notes += _notes_on_next_obs(log, last)
        missing = _fill_next_obs(log, last)
    else:
        log, last, missing = _with_next_obs(log, same)
    if (dropped := missing & (~_terminated(log) | log.lacks_action())).any():
        last, reward = before_dropping(dropped, last, log.arrays.get("reward"), notes)
        log.arrays |= {} if reward is None else {"reward": reward}
        log, last, missing = log[~dropped], last[~dropped], missing[~dropped]
    if not log.arrays.keys() & {"terminated", "done"}:
        notes.append("No column says which episodes terminated, so all count as truncated.")
    terminated = _terminated(log)
    told_apart = bool(log.arrays.keys() & {"terminated", "truncated"})
    return Demonstrations(
        obs=log.obs,
        action=log.arrays["action"],
        next_obs=log.next_obs,
        terminated=terminated,
        truncated=last & ~terminated,
        reward=log.arrays.get("reward"),
        has_next_obs=~missing,
        origin=log.origin,
        ends_known=told_apart or not terminated.any(),
    )


def _terminated(log: Log) -> np.ndarray:
    if "terminated" in log.arrays:
        return log.flag("terminated")
    return log.flag("done") & ~log.flag("truncated")


def _notes_on_next_obs(log: Log, last: np.ndarray) -> list[str]:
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
    """Put `obs` in place of each last step's empty next_obs, and return which those are."""
    missing = last & np.all([is_empty(values) for values in log.next_obs.values()], axis=0)
    for path, obs in log.obs.items() if missing.any() else ():
        filled = log.next_obs[path].copy()
        filled[missing] = obs[missing]
        is_whole = obs.dtype.kind != "f" and (filled % 1 == 0).all()
        is_narrow = is_whole and (filled.astype(obs.dtype) == filled).all()
        log.next_obs[path] = filled.astype(obs.dtype) if is_narrow else filled
    return missing


def _with_next_obs(log: Log, same: np.ndarray) -> tuple[Log, np.ndarray, np.ndarray]:
    """Each row leads to the next. A row with no action holds an episode's last observation.

    Returns the steps, which of them are last, and which have no next observation.
    """
    flagged, idle = log.flag(*FLAGS), log.lacks_action() & np.r_[False, same]
    final = idle & (np.r_[~same, True] | flagged | np.r_[False, flagged[:-1]])
    before_final = np.r_[final[1:], False]
    leads_on = (np.r_[same, False] & ~flagged) | before_final
    arrays = dict(log.arrays)
    if "reward" in arrays:  # Some loggers write a reward on the row after its step.
        arrays["reward"] = np.where(leads_on, arrays["reward"], np.nan_to_num(arrays["reward"]))
    for name in arrays.keys() - {"action"}:  # Some loggers put the end and its reward on that row.
        moved = np.where(before_final, np.nan_to_num(np.roll(arrays[name], -1)), 0)
        arrays[name] = arrays[name] + moved.astype(arrays[name].dtype)
    rows = np.flatnonzero(~final)
    steps = Log(log.obs, {}, arrays, log.origin)[rows]
    steps.next_obs = take(log.obs, rows + leads_on[rows])
    return steps, (~leads_on | before_final)[rows], ~leads_on[rows]
