"""Where the column names of a CSV are, when nothing is known of what they say."""

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import multimode

from rayirl.errors import InputError
from rayirl.sheets.files import Header, Splits

NUMERIC = r"^\s*[-+−]?((\d{1,3}([.,' \xa0]\d{3})+|\d+)([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*$"  # noqa: RUF001


def find_header(path: Path, row: int | None, splits: Splits) -> Header:
    """The fullest line above the first row of numbers, unless `row` gives it: 0 says none."""
    # A comma may be a decimal mark, so any other separator that splits most lines is the one.
    separator = next((each for each in "\t;|" if _usual(map(len, _filled(splits[each]))) > 1), ",")
    lines = splits[separator]
    if row is None:
        row = _header_row(path, lines)
    if row > len(lines):
        raise InputError(f"{path} has no header in row {row}: it must be in the first 50.")
    width = max(map(len, lines[max(row - 1, 0) :]))
    names = lines[row - 1] if row else [f"x{index}" for index in range(width)]
    return Header(separator, names, row)


def _header_row(path: Path, lines: list[list[str]]) -> int:
    def numbers(cells: list[str]) -> int:
        return sum(bool(re.match(NUMERIC, cell)) for cell in cells)

    def words(cells: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in cells) - numbers(cells)

    if not (usual := _usual(filter(None, map(numbers, lines)))):
        return next(n for n, cells in enumerate([*lines, ["?"]], 1) if words(cells)) % (
            len(lines) + 1
        )
    first = next(n for n, cells in enumerate(lines) if numbers(cells) >= usual)
    counted = [cell for cell in lines[first] if cell.strip()]
    if len(counted) > 1 and counted == list(map(str, range(len(counted)))):  # As pandas names them.
        return first + 1
    if not _filled(lines[:first]):
        return 0
    row = max(range(first), key=lambda n: (words(lines[n]), n))
    if words(lines[row]) + numbers(lines[row]) < usual - 1 or len(lines[row]) < usual:
        raise InputError(
            f"{path}, row {row + 1} has too few names for the {usual} numbers of row {first + 1}. "
            "Name each column, and write decimals with a point or put semicolons between cells."
        )
    return row + 1


def _filled(lines: list[list[str]]) -> list[list[str]]:
    return [cells for cells in lines if "".join(cells).strip()]


def _usual(counts: Iterable[int]) -> int:
    return max(multimode(counts), default=0)
