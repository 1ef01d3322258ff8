"""Splitting the lines of a text table into cells, also as `numpy.savetxt` writes them."""

import csv
import re
from collections.abc import Iterable, Iterator

SEPARATORS = ",;\t|"
SPACE = " "
_MARKER = re.compile(r"\s*([#%!*/$>]+|--|;+(?= ))\s*")
_COMMENT = re.compile(r"\s*(#+|%+|//)")
MAX_LINE_BYTES = 2**24
# Split by a separator that it lacks, a whole line is one cell, which may pass the default limit.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))

Splits = dict[str, list[list[str]]]
"""The first rows of a file, as each separator splits them."""


def split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """Yield the cells of each row. A run of spaces is one separator."""
    if separator == SPACE:
        return csv.reader(map(str.strip, lines), delimiter=SPACE, skipinitialspace=True)
    return csv.reader(lines, delimiter=separator, strict=strict)


def splits_of(lines: list[str]) -> Splits:
    """Split the first lines of a file by each separator that it may have."""
    splits = {}
    for separator in SPACE if _is_space_separated(lines) else SEPARATORS:
        rows = list(split(lines, separator))
        data = [row for row in rows if not _MARKER.match(separator.join(row))]
        width, text = max(map(len, data), default=0), "".join(map("".join, data))
        others = "".join(each for each in SEPARATORS if each not in text) + SPACE
        splits[separator] = [_resplit_header(row, separator, width, others) for row in rows]
    return splits


def uncommented(name: str) -> str:
    """Return the first name of a header without a comment marker, such as the `# ` of savetxt."""
    marker = _MARKER.match(name)
    return (marker and name[marker.end() :].strip('"')) or name


def is_comment(cells: list[str], names: list[str], separator: str) -> bool:
    """Return whether a row below the header is a comment. `#1` and `#N/A` are data."""
    marker = _COMMENT.match(cells[0]) if cells else None
    if marker and len(cells) == 1 < len(names):
        return True
    if not marker or cells[0][marker.end() :][:1].strip():
        return False
    if separator == SPACE or len(cells) != len(names):
        return True
    return uncommented(cells[0]) == uncommented(names[0]) and cells[1:] == names[1:]


def _is_space_separated(lines: list[str]) -> bool:
    """Return whether only spaces separate the cells.

    Only the later half of the lines is checked, since the first may hold a title or a header.
    """
    rows = [line.strip() for line in lines if line.strip() and not _MARKER.match(line)]
    rows = rows[len(rows) // 2 :]
    if not rows or any(re.search(rf"[{SEPARATORS}\[]", row) for row in rows):
        return False
    one_number = r"[-+]?[1-9]\d{0,2}( \d{3})+(\.\d+)?"
    has_cells = all(SPACE in row and re.search(r"(^| )[-+]?\.?\d", row) for row in rows)
    return has_cells and not all(re.fullmatch(one_number, row) for row in rows)


def _resplit_header(cells: list[str], separator: str, width: int, others: str) -> list[str]:
    """Split a commented line into `width` names, trying `separator` and then the `others`.

    `numpy.savetxt` writes its header as it was given, whichever delimiter the rows have. Any other
    line is returned unchanged.
    """
    line = separator.join(cells)
    marker = _MARKER.match(line)
    if marker and (len(cells) != width or separator == SPACE):
        for other in separator + others:
            names = next(split([line[marker.end() :].replace("\n", " ")], other), [])
            if len(names) == width > 0 and not any(name.endswith(",") for name in names):
                return [f"{marker[1]} {names[0]}", *names[1:]]
    return cells
