"""Heuristics for a table of unknown layout: where its header is, and which columns to cluster."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.sheets.files import Header
from rayirl.data.sheets.lines import SPACE, Splits, is_comment, uncommented
from rayirl.data.sheets.reprs import CALL
from rayirl.data.sheets.sheet import Sheet, first_match, is_text
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError

NUMERIC = r"^\s*[-+−]?((\d{1,3}([.,' \xa0]\d{3})+|\d+)([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*$"  # noqa: RUF001
_FORMATTED = r"^(\([\d.,]+\)|-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[-%$€£¥])$"
"""A number as a spreadsheet may show it: an accountant's negative, money, or a percentage."""
MISSING = r"(?i)^\s*(na|#?n/a|nan|null|)\s*$"
LABELS = r"(?i)(labels?|class|cluster|target|group)(_\d+)?"
_ID = r"(?i:|id|index|idx|row|no\.?|nr\.?|#|unnamed: 0|__index_level_\d__|.*[ _.-]id|id[ _.-].*)"
_ID_IF_DISTINCT = r"(?i).*(id|[ _](no|nr|number|key)\.?)"
_MIN_ID_ROWS = 8
"""With fewer rows, a column is not taken for an id because of its values."""
_TIME = r"(?i)(.*[ _.-])?(date|day|month|datetime|time|timestamp|ts|created|updated|at)([ _.-].*)?"
_TIME_RANGES = [
    (20_000, 60_000),
    *((10**8 * unit, 41 * 10**8 * unit) for unit in (1, 1e3, 1e6, 1e9)),
]
"""A spreadsheet's day numbers from 1954 to 2064, and Unix times from 1973 to 2099 in four units."""
YEARS = range(1900, 2100)


def find_header(path: Path, row: int | None, splits: Splits) -> Header:
    """Find the separator and the header of a CSV.

    `row` is the header's row, counted from 1, or 0 if there is no header. By default it is the row
    with the most names above the first row of numbers.
    """
    # A comma may be a decimal mark, so it comes last among those that split equally well.
    options = SPACE if SPACE in splits else "\t;|,"
    separator = max(options, key=lambda each: _regular_rows(splits[each]) or (each == ","))
    rows = splits[separator]
    if row is None:
        row = _header_row(path, rows)
    if row > len(rows):
        raise InputError(f"{path} has no header in row {row}: it must be in the first 50.")
    width = max((len(cells) for cells in rows if not is_comment(cells, [], separator)), default=0)
    names = rows[row - 1] if row else [f"x{index}" for index in range(width)]
    return Header(separator, names, row)


def _regular_rows(rows: list[list[str]]) -> int:
    """Count the rows that have the most common number of cells, or return 0 if that is one."""
    widths = [len(cells) for cells in rows if "".join(cells).strip()]
    return widths.count(width) if (width := _mode(widths)) > 1 else 0


def _header_row(path: Path, rows: list[list[str]]) -> int:
    """Guess the header's row, counted from 1, or return 0 if there is none."""
    filled = [n for n, cells in enumerate(rows) if "".join(cells).strip()]
    if not (width := _mode(len(found) for cells in rows if (found := _numbers(cells)))):
        return filled[0] + 1 if filled else 0
    first = next(n for n in filled if len(_numbers(rows[n])) >= width)
    if _are_names(_numbers(rows[first])):
        return first + 1
    words = {n: _word_count(rows[n]) for n in filled if n < first}
    if not words:
        return 0
    row = max(words, key=lambda n: (words[n], n))
    if words.get(row - 1) == words[row] > 1:
        raise InputError(
            f"{path}: row {row} or row {row + 1} could hold the names of the columns. Remove the "
            "other, or say which with --header-row."
        )
    if words[row] + len(_numbers(rows[row])) < width - 1 or len(rows[row]) < width:
        raise InputError(
            f"{path}, row {row + 1} has too few names for the {width} numbers of row {first + 1}. "
            "Name each column, and write decimals with a point or put semicolons between cells."
        )
    return row + 1


def _numbers(cells: list[str]) -> list[str]:
    """Return the cells that hold a number, or a word such as NA for a missing one."""
    number = rf"{NUMERIC}|[\[(]*{CALL}"
    return [c.strip() for c in cells if re.match(number, c) or (c.strip() and re.match(MISSING, c))]


def _word_count(cells: list[str]) -> int:
    """Count the cells that are neither empty nor numbers."""
    return sum(bool(cell.strip()) for cell in cells) - len(_numbers(cells))


def _are_names(numbers: list[str]) -> bool:
    """Return whether these numbers are column names: pandas's 0, 1, 2, or consecutive years."""
    starts = (start for start in (0, *YEARS) if str(start) == numbers[0])
    runs = (list(map(str, range(start, start + len(numbers)))) for start in starts)
    return len(numbers) > 1 and numbers in runs


def _mode(counts: Iterable[int]) -> int:
    """Return the most common count, the largest among ties, or 0 if there is none."""
    return max(multimode(counts), default=0)


def exclusion_reason(sheet: Sheet, name: str) -> str | None:
    """Return why a column should not be clustered, or None if it holds measurements."""
    column = sheet.table[name]
    if is_text(column):
        text = sheet.text(name)
        filled = text.filter(pc.invert(pc.match_substring_regex(text, MISSING)))
        numeric = pc.mean(pc.match_substring_regex(filled, rf"{NUMERIC}|^\[+[-\d\s.]")).as_py()
        if numeric is None:
            return "empty"
        if numeric < 0.5:
            row = first_match(filled, _FORMATTED)
            return "text" if row < 0 else f"formatted as {filled[row]}; save it as plain numbers"
    elif not _holds_numbers(column.type):
        return "not numbers"
    plain = plain_name(sheet, name)
    integers = _integers(sheet, name)
    if re.fullmatch(rf"{_ID}|.*[a-z](Id|ID)", plain) or _are_ids(integers, name):
        return "an id"
    if _are_dates(integers, plain):
        return "dates"
    return "labels" if re.fullmatch(LABELS, plain) else None


def plain_name(sheet: Sheet, name: str) -> str:
    """Return a column's name without the comment marker that may start the header."""
    return uncommented(name) if name == sheet.table.field(0).name else name


def _integers(sheet: Sheet, name: str) -> np.ndarray:
    """Return a column's values less any missing ones, if they are whole numbers, or else none."""
    with suppress(BadRow):
        values = sheet.select([name]).numbers(name)
        if values.ndim == 1 and sheet.table.num_columns > 1:
            values = values[np.isfinite(values)]
            return values[: len(values) * (values % 1 == 0).all()]
    return np.zeros(0)


def _are_ids(integers: np.ndarray, name: str) -> bool:
    """Return whether integers are consecutive, or distinct under an id's name."""
    if len(integers) < _MIN_ID_ROWS or integers.dtype.kind not in "iu":
        return False
    gaps = np.diff(np.sort(integers))
    return bool((gaps == 1).all() or (gaps.all() and re.fullmatch(_ID_IF_DISTINCT, name)))


def _are_dates(integers: np.ndarray, name: str) -> bool:
    """Return whether integers are dates such as 20220701, with or without a time of day.

    Months such as 202207, Unix times and a spreadsheet's day numbers also need a date's name.
    """
    if not len(integers) or integers.min() < _TIME_RANGES[0][0]:
        return False
    is_named = re.fullmatch(_TIME, re.sub(r"([a-z])([A-Z])", r"\1_\2", name))
    low, high = integers.min(), integers.max()
    digits = len(f"{high:.0f}")
    if digits in (8, 10, 12, 14) or (digits == 6 and is_named):
        date = integers // 10 ** (digits - 8) if digits > 6 else integers * 100 + 1
        parts = (
            (date // 10_000, YEARS),
            (date // 100 % 100, range(1, 13)),
            (date % 100, range(1, 32)),
        )
        if all(np.isin(values, valid).all() for values, valid in parts):
            return True
    ranges = _TIME_RANGES if "date" in name.lower() else _TIME_RANGES[1:]
    return bool(is_named) and any(first <= low and high <= last for first, last in ranges)


def _holds_numbers(kind: pa.DataType) -> bool:
    """Return whether an Arrow type is numeric, or a list or tensor of numbers."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return _holds_numbers(kind.value_type)
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
