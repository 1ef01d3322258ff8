"""Where the column names of a CSV are, when nothing is known of what they say."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import multimode

from rayirl.data.sheets.files import Header
from rayirl.data.sheets.lines import SPACE, Splits, is_comment
from rayirl.data.sheets.reprs import CALL
from rayirl.errors import InputError

NUMERIC = r"^\s*[-+−]?((\d{1,3}([.,' \xa0]\d{3})+|\d+)([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*$"  # noqa: RUF001
MISSING = r"(?i)^\s*(na|#?n/a|nan|null|)\s*$"
YEARS = range(1900, 2100)

Rows = list[list[str]]


def find_header(path: Path, row: int | None, splits: Splits) -> Header:
    """The fullest row above the first row of numbers, unless `row` gives it: 0 says none."""
    # A comma may be a decimal mark, so it comes last among those that split equally well.
    options = SPACE if SPACE in splits else "\t;|,"
    separator = max(options, key=lambda each: _alike(splits[each]) or (each == ","))
    rows = splits[separator]
    if row is None:
        row = _header_row(path, rows)
    if row > len(rows):
        raise InputError(f"{path} has no header in row {row}: it must be in the first 50.")
    width = max((len(cells) for cells in rows if not is_comment(cells, [], separator)), default=0)
    names = rows[row - 1] if row else [f"x{index}" for index in range(width)]
    return Header(separator, names, row)


def _alike(rows: Rows) -> int:
    """How many have the usual number of cells, if that is more than one."""
    widths = Counter(len(cells) for cells in rows if "".join(cells).strip())
    return widths[usual] if (usual := _usual(widths.elements())) > 1 else 0


def _header_row(path: Path, rows: Rows) -> int:
    filled = [n for n, cells in enumerate(rows) if "".join(cells).strip()]
    if not (usual := _usual(len(found) for cells in rows if (found := _numbers(cells)))):
        return filled[0] + 1 if filled else 0
    first = next(n for n in filled if len(_numbers(rows[n])) >= usual)
    if _are_names(_numbers(rows[first])):
        return first + 1
    words = {n: _words(rows[n]) for n in filled if n < first}
    if not words:
        return 0
    row = max(words, key=lambda n: (words[n], n))
    if words.get(row - 1) == words[row] > 1:
        raise InputError(
            f"{path}: row {row} or row {row + 1} could hold the names of the columns. Remove the "
            "other, or say which with --header-row."
        )
    if words[row] + len(_numbers(rows[row])) < usual - 1 or len(rows[row]) < usual:
        raise InputError(
            f"{path}, row {row + 1} has too few names for the {usual} numbers of row {first + 1}. "
            "Name each column, and write decimals with a point or put semicolons between cells."
        )
    return row + 1


def _numbers(cells: list[str]) -> list[str]:
    """With the words for a missing one."""
    number = rf"{NUMERIC}|[\[(]*{CALL}"
    return [c.strip() for c in cells if re.match(number, c) or (c.strip() and re.match(MISSING, c))]


def _words(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells) - len(_numbers(cells))


def _are_names(numbers: list[str]) -> bool:
    """0, 1, 2 as pandas gives them, or a run of years."""
    starts = (start for start in (0, *YEARS) if str(start) == numbers[0])
    runs = (list(map(str, range(start, start + len(numbers)))) for start in starts)
    return len(numbers) > 1 and numbers in runs


def _usual(counts: Iterable[int]) -> int:
    return max(multimode(counts), default=0)
