"""Finding a log's step counters and time columns, whether or not `columns` names them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.demos.columns import plain
from rayirl.data.demos.picker import Picker
from rayirl.data.sheets import times
from rayirl.data.sheets.numbers import first_match
from rayirl.data.sheets.sheet import Sheet, is_text
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError

STEP_NAMES = (
    r"(?i)t|((time|env|ep|episode|global|total|sim|n|num)_?)?(step|tick|frame|seq|sequence)s?"
    r"(_?(id|idx|index|no|nr|num|number|count|counter))?"
)
TIME_NAMES = (
    r"(?i)(t|ts|date|date_?time|elapsed|((sim|wall|elapsed|event|log)_?)?time(_?stamp)?)"
    r"(_?[(\[]?(s|sec|seconds|ms|us|ns|utc)[)\]]?)?"
)
SAMPLE = 1_000


class Clock(NamedTuple):
    """A column that should rise from each row of an episode to the next."""

    name: str
    role: Literal["step", "time"]
    readings: list[np.ndarray]
    """Its values [N]. Dates such as 01/02/2026 have two readings."""
    source: Literal["stated", "recognised", "suspected"]
    """Named in `columns`; known by both name and values; or by only one, which earns a note."""
    is_date: bool = False


def find_clocks(picker: Picker, episode: np.ndarray) -> list[Clock]:
    """Return the clocks of one file, the most trusted first. `episode` [N] numbers its ids."""
    columns, sheet = picker.columns, picker.sheet
    clocks = [_stated(picker, role) for role in ("step", "time") if getattr(columns, role)]
    open_roles = {role for role in ("step", "time") if getattr(columns, role) == ()}
    clock_names = [plain(name).lower() for name in (*(columns.step or ()), *(columns.time or ()))]
    found: list[Clock] = []
    for name, count in Counter(sheet.table.column_names).items():
        if open_roles and count == 1 and plain(name).lower() not in clock_names:
            with suppress(BadRow):
                found += _candidates(sheet, name, columns.mention(name), episode, open_roles)
    # An episode's own counter comes before one that runs through the whole log.
    found.sort(key=lambda each: (each.source != "recognised", np.nanmax(each.readings[0])))
    return clocks + found


def _stated(picker: Picker, role: Literal["step", "time"]) -> Clock:
    """Several names of `time` are joined, as for a date and a time of day."""
    sheet, names = picker.sheet, [picker.find(name, role) for name in getattr(picker.columns, role)]
    if role == "step" and len(names) > 1:
        raise InputError("give one column as step.", ("columns", "step"))
    try:
        if len(names) > 1:
            joined = pc.binary_join_element_wise(*map(sheet.text, names), " ")
            readings, is_date = times.of_text(pc.utf8_trim_whitespace(joined)), True
        else:
            is_date = role == "time" and _holds_dates(sheet, names[0])
            readings = _dates(sheet, names[0]) if is_date else [_numbers(sheet, names[0])]
    except BadRow as error:
        raise picker.at(error, names[0]) from None
    return Clock(",".join(names), role, readings, "stated", is_date)


def _candidates(
    sheet: Sheet, name: str, has_role: bool, episode: np.ndarray, roles: set[str]
) -> Iterator[Clock]:
    """Yield the column as a clock, if it may be one. One that has another role orders nothing."""
    step_name, time_name = (re.fullmatch(each, plain(name)) for each in (STEP_NAMES, TIME_NAMES))
    if has_role and not step_name:
        return
    if _holds_dates(sheet, name):
        if "time" in roles:
            source: Literal["recognised", "suspected"] = "recognised" if time_name else "suspected"
            yield Clock(name, "time", _dates(sheet, name), source, is_date=True)
        return
    mentions_time = re.search("(?i)time|stamp|clock|sec", name)
    if not (step_name or time_name or mentions_time or _starts_with_integers(sheet, name)):
        return
    try:
        values = _numbers(sheet, name)
    except BadRow:  # A stray cell must not hide a counter.
        if not (step_name and is_text(sheet.column(name))):
            raise
        text = sheet.text(name)
        digits = pc.if_else(pc.utf8_is_decimal(text), text, None)
        values = np.asarray(pd.to_numeric(digits.to_pandas(), errors="coerce"), float)
    known = ~np.isnan(values)
    counts, ids = values[known], episode[known]
    if not len(counts) or not np.ptp(counts):
        return
    is_whole = bool((counts == counts.round()).all())
    is_regular = is_whole and _is_regular(counts, ids)
    is_named_count = step_name and is_whole and not has_role
    if is_named_count and _is_counter(counts, ids, is_regular):
        clock = Clock(name, "step", [values], "recognised")
    elif time_name and not has_role:
        clock = Clock(name, "time", [values], "recognised")
    elif mentions_time and _is_regular(counts, ids):
        clock = Clock(name, "time", [values], "suspected")
    elif is_regular or is_named_count:
        clock = Clock(name, "step", [values], "suspected")
    else:
        return
    if clock.role in roles:
        yield clock


def _is_regular(values: np.ndarray, episode: np.ndarray) -> bool:
    """Tell whether values mostly go one way within episodes, or are a shuffled count."""
    order = np.argsort(episode, kind="stable")
    same = np.diff(episode[order]) == 0
    if values.min() < 0 or same.sum() < 3:
        return False
    changes = np.diff(values[order])[same][:SAMPLE]
    usual = np.median(changes)
    if usual and np.mean(changes == usual) >= 0.6:
        return True
    if len(changes) >= 10 and np.mean(changes * usual > 0) >= 0.9:
        return True
    return bool(same.sum() >= 5 and np.mean(_sorted_changes(values, episode)[same] == 1) >= 0.9)


def _is_counter(values: np.ndarray, episode: np.ndarray, is_regular: bool) -> bool:
    """Tell whether whole numbers count from 0 or 1, or else are regular and seldom repeat."""
    from_start = values.min() in (0, 1)
    if from_start and (is_regular or not episode.any()):
        return True
    repeats = float(np.mean(_sorted_changes(values, episode) == 0))
    return (from_start or is_regular) and repeats <= 0.1


def _sorted_changes(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """[N - 1]: the differences after sorting by episode and value."""
    return np.diff(np.sort(episode * (values.max() + 2) + values))


def _starts_with_integers(sheet: Sheet, name: str) -> bool:
    """Check the first rows alone, so that a wide table's other columns are never parsed."""
    head = sheet.select([name]).head(SAMPLE)
    if not is_text(head.column(name)) and not pa.types.is_primitive(head.column(name).type):
        return False
    values = _numbers(head, name)
    return bool(np.all(np.nan_to_num(values) % 1 == 0) and pd.Series(values).nunique() > 2)


def _holds_dates(sheet: Sheet, name: str) -> bool:
    head = sheet.select([name]).head(SAMPLE)
    if not is_text(column := head.column(name)):
        return bool(pa.types.is_temporal(column.type))
    with suppress(BadRow):
        head.numbers(name)
        return False
    filled = (text := head.text(name)).filter(pc.not_equal(text, ""))
    return first_match(filled[:1], times.LOOKS_LIKE_TIME) == 0


def _dates(sheet: Sheet, name: str) -> list[np.ndarray]:
    column = sheet.column(name)
    readings = times.of_text(sheet.text(name)) if is_text(column) else [times.of_temporal(column)]
    if np.isnan(readings[0]).all():
        raise BadRow("it is empty.")
    return readings


def _numbers(sheet: Sheet, name: str) -> np.ndarray:
    values = sheet.numbers(name).astype(float)
    if values.size != len(values) or np.isinf(values).any():
        raise BadRow("it should hold one finite number in each row.")
    return values.ravel()
