"""Columns of dates and times, as numbers that sort in the same order."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.sheets.numbers import first_match
from rayirl.envs.encoding import BadRow

LOOKS_LIKE_TIME = r"\d[-/.]\w+[-/.]\d|\d:\d\d|[[:alpha:]]{3}\.? \d+,? \d{4}|\d [[:alpha:]]+ \d{4}"
DAY = 86_400
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
_DURATION = r"(?i)^(?:(\d+) days?,? )?(\d+):(\d\d(?:\.\d+)?)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?$"


def of_temporal(column: pa.Array) -> np.ndarray:
    """Convert one of Arrow's date and time types, in its own unit. An empty cell is NaN."""
    counts = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return np.asarray(counts.cast(pa.float64(), safe=False).fill_null(np.nan))


def of_text(text: pa.Array) -> list[np.ndarray]:
    """Return the seconds under each possible reading: two for 01/02/2026. Raises a BadRow."""
    text = pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2")
    text = pc.replace_substring_regex(text, r"^(\d\d?[/.]\d\d?[/.])(\d\d)\b", r"\120\2")
    if first_match(text, _DURATION) >= 0:
        return [_past_midnight(_durations(text))]
    if first_match(text, _YEAR_LAST) < 0:
        return [_seconds(text)]
    day_first, month_first = r"\3-\2-\1", r"\3-\1-\2"
    above_12 = "(1[3-9]|[23][0-9])[-/.]"
    orders = [day_first] if first_match(text, rf"^\d\d?[-/.]{above_12}") < 0 else []
    if not orders or first_match(text, rf"^({above_12}|\d\d?\.)") < 0:
        orders.append(month_first)
    return [_seconds(pc.replace_substring_regex(text, _YEAR_LAST, order)) for order in orders]


def _seconds(text: pa.Array) -> np.ndarray:
    """Parse with the quickest format that fits every cell."""
    cells = text.to_numpy(zero_copy_only=False)
    for layout in ("ISO8601", None):
        with suppress(ValueError):
            return _parse(cells, layout, "raise")
    return _checked(_parse(cells, "mixed", "coerce"), cells)


def _durations(text: pa.Array) -> np.ndarray:
    """Parse 1:30:05, 1:30 PM or 2 days 01:30:05. Read as hours, 59:02.5 sorts just as well."""
    cells = text.to_numpy(zero_copy_only=False)
    parts = pd.Series(cells).str.extract(_DURATION)
    days, hours, minutes, seconds = parts.iloc[:, :4].astype(float).to_numpy().T
    half = parts[4].fillna("").str.lower().to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    total = np.nan_to_num(days) * DAY + 3600 * hours + 60 * minutes + np.nan_to_num(seconds)
    return _checked(total, cells)


def _checked(seconds: np.ndarray, cells: np.ndarray) -> np.ndarray:
    if (wrong := np.isnan(seconds) & (cells != "")).any():
        row = int(wrong.argmax())
        raise BadRow(f"'{cells[row][:40]}' is not a time. Write it as 2026-01-31 23:59:00.", row)
    return seconds


def _parse(cells: np.ndarray, layout: str | None, errors: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(cells, format=layout, errors=errors, utc=True)
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds())


def _past_midnight(seconds: np.ndarray) -> np.ndarray:
    """Count on into the next day, if the times of day then all run one way."""
    unwrapped = np.unwrap(seconds, period=DAY)
    changes = np.diff(unwrapped)
    runs_one_way = (changes >= 0).all() or (changes <= 0).all()
    return unwrapped if runs_one_way and seconds.max() < DAY else seconds
