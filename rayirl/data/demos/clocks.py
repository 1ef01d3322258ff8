"""Finding and parsing a log's clocks: its step counters and its time columns."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.demos.columns import underscored
from rayirl.data.demos.log_reader import LogReader
from rayirl.data.sheets.sheet import Sheet, first_match, is_text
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
"""The number of rows that are inspected to guess what a column holds."""
_LOOKS_LIKE_TIME = r"\d[-/.]\w+[-/.]\d|\d:\d\d|[[:alpha:]]{3}\.? \d+,? \d{4}|\d [[:alpha:]]+ \d{4}"
DAY = 86_400
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
_DURATION = r"(?i)^(?:(\d+) days?,? )?(\d+):(\d\d(?:\.\d+)?)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?$"


class Clock(NamedTuple):
    """A step counter or a time column, which should increase from row to row in an episode."""

    name: str
    role: Literal["step", "time"]
    readings: list[np.ndarray]
    """Its values [N] under each interpretation. Dates such as 01/02/2026 have two."""
    source: Literal["stated", "recognised", "suspected"]
    """How it was found: named in `columns`; by both its name and its values; or by only one.

    A suspected clock never reorders the rows. It can only cause a note.
    """
    is_date: bool = False


def find_clocks(reader: LogReader, episode: np.ndarray) -> list[Clock]:
    """Return the clocks of one file, the most trusted first.

    `episode` [N] numbers the episode ids of its rows from 0. A counter that restarts with each
    episode comes before one that runs through the whole log.
    """
    columns = reader.columns
    stated = [_stated(reader, role) for role in ("step", "time") if getattr(columns, role)]
    open_roles = {role for role in ("step", "time") if getattr(columns, role) == ()}
    taken = [underscored(name).lower() for name in (*(columns.step or ()), *(columns.time or ()))]
    found = []
    for name, count in Counter(reader.names).items():
        if open_roles and count == 1 and underscored(name).lower() not in taken:
            with suppress(BadRow):
                clock = _detect(reader, name, episode)
                if clock and clock.role in open_roles:
                    found.append(clock)
    found.sort(key=lambda each: (each.source != "recognised", np.nanmax(each.readings[0])))
    return stated + found


def _stated(reader: LogReader, role: Literal["step", "time"]) -> Clock:
    """Read the clock that `columns` names for a role.

    Several columns for `time` are joined with spaces, as for a date and a time of day.
    """
    sheet = reader.sheet
    names = [reader.find(name, role) for name in getattr(reader.columns, role)]
    if role == "step" and len(names) > 1:
        raise InputError("give one column as step.", ("columns", "step"))
    with reader.locating(names[0]):
        if len(names) > 1:
            joined = pc.binary_join_element_wise(*map(sheet.text, names), " ")
            readings = _parse_times(pc.utf8_trim_whitespace(joined))
            return Clock(",".join(names), role, readings, "stated", is_date=True)
        if role == "time" and _holds_dates(sheet, names[0]):
            return Clock(names[0], role, _dates(sheet, names[0]), "stated", is_date=True)
        return Clock(names[0], role, [_numbers(sheet, names[0])], "stated")


def _detect(reader: LogReader, name: str, episode: np.ndarray) -> Clock | None:
    """Return a column as a clock, if its name or its values suggest one. May raise a BadRow.

    A column that already has a role, such as part of the observation, is considered only if it is
    named like a step counter.
    """
    sheet = reader.sheet
    has_role = reader.columns.includes(name)
    step_name = re.fullmatch(STEP_NAMES, underscored(name))
    time_name = re.fullmatch(TIME_NAMES, underscored(name))
    if has_role and not step_name:
        return None
    if _holds_dates(sheet, name):
        source: Literal["recognised", "suspected"] = "recognised" if time_name else "suspected"
        is_wanted = reader.columns.time == ()
        return Clock(name, "time", _dates(sheet, name), source, is_date=True) if is_wanted else None
    mentions_time = re.search("(?i)time|stamp|clock|sec", name)
    if not (step_name or time_name or mentions_time or _starts_with_integers(sheet, name)):
        return None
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
        return None
    is_whole = bool((counts == counts.round()).all())
    is_regular = is_whole and _is_regular(counts, ids)
    is_named_count = step_name and is_whole and not has_role
    if is_named_count and _is_counter(counts, ids, is_regular):
        return Clock(name, "step", [values], "recognised")
    if time_name and not has_role:
        return Clock(name, "time", [values], "recognised")
    if mentions_time and _is_regular(counts, ids):
        return Clock(name, "time", [values], "suspected")
    return Clock(name, "step", [values], "suspected") if is_regular or is_named_count else None


def _is_regular(values: np.ndarray, episode: np.ndarray) -> bool:
    """Return whether values are mostly monotonic within episodes, or are a shuffled counter."""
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
    """Return whether integers count from 0 or 1, or else are regular and seldom repeat."""
    from_start = values.min() in (0, 1)
    if from_start and (is_regular or not episode.any()):
        return True
    repeats = float(np.mean(_sorted_changes(values, episode) == 0))
    return (from_start or is_regular) and repeats <= 0.1


def _sorted_changes(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return the differences [N - 1] between the values, sorted by episode and then by value."""
    return np.diff(np.sort(episode * (values.max() + 2) + values))


def _starts_with_integers(sheet: Sheet, name: str) -> bool:
    """Return whether the first rows of a column hold only integers, and more than two values.

    Checking only those avoids parsing every unused column of a wide table.
    """
    head = sheet.head(name, SAMPLE)
    if not is_text(head.column(name)) and not pa.types.is_primitive(head.column(name).type):
        return False
    values = _numbers(head, name)
    return bool(np.all(np.nan_to_num(values) % 1 == 0) and pd.Series(values).nunique() > 2)


def _holds_dates(sheet: Sheet, name: str) -> bool:
    """Return whether a column has a temporal type, or text that looks like a date or a time."""
    head = sheet.head(name, SAMPLE)
    if not is_text(column := head.column(name)):
        return bool(pa.types.is_temporal(column.type))
    with suppress(BadRow):
        head.numbers(name)
        return False
    filled = (text := head.text(name)).filter(pc.not_equal(text, ""))
    return first_match(filled[:1], _LOOKS_LIKE_TIME) == 0


def _dates(sheet: Sheet, name: str) -> list[np.ndarray]:
    """Return each reading [N] of a column of dates or times. Raises a BadRow.

    Text is read as seconds, and Arrow's temporal types in their own unit. An empty cell is NaN.
    """
    column = sheet.column(name)
    if is_text(column):
        readings = _parse_times(sheet.text(name))
    else:
        ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        readings = [np.asarray(ticks.cast(pa.float64(), safe=False).fill_null(np.nan))]
    if np.isnan(readings[0]).all():
        raise BadRow("it is empty.")
    return readings


def _numbers(sheet: Sheet, name: str) -> np.ndarray:
    """Return a column as floats [N], with NaN for an empty cell. Raises a BadRow."""
    values = sheet.numbers(name).astype(float)
    if values.size != len(values) or np.isinf(values).any():
        raise BadRow("it should hold one finite number in each row.")
    return values.ravel()


def _parse_times(text: pa.Array) -> list[np.ndarray]:
    """Return the seconds [N] under each possible reading: two for 01/02/2026. Raises a BadRow."""
    text = pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2")
    text = pc.replace_substring_regex(text, r"^(\d\d?[/.]\d\d?[/.])(\d\d)\b", r"\120\2")
    if first_match(text, _DURATION) >= 0:
        return [_unwrap_midnight(_parse_durations(text))]
    if first_match(text, _YEAR_LAST) < 0:
        return [_parse_dates(text)]
    day_first, month_first = r"\3-\2-\1", r"\3-\1-\2"
    above_12 = "(1[3-9]|[23][0-9])[-/.]"
    orders = [day_first] if first_match(text, rf"^\d\d?[-/.]{above_12}") < 0 else []
    if not orders or first_match(text, rf"^({above_12}|\d\d?\.)") < 0:
        orders.append(month_first)
    return [_parse_dates(pc.replace_substring_regex(text, _YEAR_LAST, order)) for order in orders]


def _parse_dates(text: pa.Array) -> np.ndarray:
    """Return dates as seconds since 1970, parsed with the fastest format that fits every cell."""
    cells = text.to_numpy(zero_copy_only=False)
    for layout in ("ISO8601", None):
        with suppress(ValueError):
            return _epoch_seconds(cells, layout, "raise")
    return _checked(_epoch_seconds(cells, "mixed", "coerce"), cells)


def _parse_durations(text: pa.Array) -> np.ndarray:
    """Return cells such as 1:30:05, 1:30 PM or 2 days 01:30:05 as seconds.

    Minutes and seconds, such as 59:02.5, are read as hours and minutes, which sort the same way.
    """
    cells = text.to_numpy(zero_copy_only=False)
    parts = pd.Series(cells).str.extract(_DURATION)
    days, hours, minutes, seconds = parts.iloc[:, :4].astype(float).to_numpy().T
    half = parts[4].fillna("").str.lower().to_numpy()
    hours = np.where(half == "", hours, hours % 12 + np.where(half == "pm", 12, 0))
    total = np.nan_to_num(days) * DAY + 3600 * hours + 60 * minutes + np.nan_to_num(seconds)
    return _checked(total, cells)


def _checked(seconds: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return `seconds`, or raise a BadRow at the first non-empty cell that was not parsed."""
    if (wrong := np.isnan(seconds) & (cells != "")).any():
        row = int(wrong.argmax())
        raise BadRow(f"'{cells[row][:40]}' is not a time. Write it as 2026-01-31 23:59:00.", row)
    return seconds


def _epoch_seconds(cells: np.ndarray, layout: str | None, errors: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(cells, format=layout, errors=errors, utc=True)
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds())


def _unwrap_midnight(seconds: np.ndarray) -> np.ndarray:
    """Add a day to times of day at each midnight, if that makes them monotonic."""
    unwrapped = np.unwrap(seconds, period=DAY)
    changes = np.diff(unwrapped)
    runs_one_way = (changes >= 0).all() or (changes <= 0).all()
    return unwrapped if runs_one_way and seconds.max() < DAY else seconds
