"""One file of a table, whose cells become arrays of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.sheets.numbers import (
    AMBIGUOUS,
    EMPTY,
    AmbiguousNumber,
    decimal_marks,
    first_match,
    parse,
)
from rayirl.data.sheets.reprs import unwrap
from rayirl.envs.encoding import BadRow

MAX_NESTING = 16
_UNREADABLE = {
    r"\[.*\.\.\.": "the array was printed with '...' in place of most of its values. Write it with "
    ".tolist(), or save the table as Parquet.",
    r"^(\[.*)?\{": "the cell holds a dict. Give each of its values a column, and log reset()'s "
    "observation without its info.",
}


@dataclass(frozen=True)
class Sheet:
    path: Path
    table: pa.Table
    rows: np.ndarray
    """Each row's number, as a spreadsheet or a data frame would show it."""
    separator: str = ","
    decimal: str | None = None
    """The decimal mark, where the user stated it."""

    def select(self, columns: Sequence[str] | Sequence[int]) -> Self:
        """These columns alone, so that no other has a say in what a comma means."""
        return replace(self, table=self.table.select(columns))

    def head(self, count: int) -> Self:
        return replace(self, table=self.table[:count], rows=self.rows[:count])

    def column(self, name: str) -> pa.Array:
        """Return a column in one piece, with any categories decoded."""
        column = self.table[name].combine_chunks()
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def text(self, name: str) -> pa.Array:
        """Return a column as trimmed text, with "" for an empty cell and 1 for `np.int64(1)`."""
        return unwrap(pc.utf8_trim_whitespace(self.column(name).cast(pa.string()).fill_null("")))

    def numbers(self, name: str) -> np.ndarray:
        """A column as [N, ...], with NaN for an empty cell. Raises a BadRow."""
        column = self.column(name)
        if not is_text(column):
            return to_numpy(column)
        text = _tidy(column)
        bare = unwrap(text)
        if first_match(bare, r"^[\[{]") >= 0:
            return _lists(bare)
        return parse(bare, self._decimal_mark(text) if bare is text else ".")

    def assumes_point(self) -> bool:
        """Tell whether cells such as 1.200 are read as decimals with nothing to confirm it."""
        if self.decimal or self.separator not in "\t|" or self._decimal_marks:
            return False
        return any(first_match(_tidy(each), AMBIGUOUS) >= 0 for each in self.table.columns)

    def _decimal_mark(self, text: pa.Array) -> str:
        """Find the decimal mark of a column from its own cells, or else from the other columns."""
        if self.decimal or (row := first_match(text, AMBIGUOUS)) < 0:
            return self.decimal or "."
        own, cell = decimal_marks(text), text[row].as_py()
        marks = own or self._decimal_marks
        if len(own) == 1 or marks == {","}:
            return min(marks)
        # A program that writes 1.2 as 1.200 would write 950 as 950.000.
        beside_integers = first_match(text, r"^[-+]?\d{2,3}$") >= 0
        padded = beside_integers and first_match(text, r"\.\d\d0$") >= 0
        if marks:
            is_point = marks == {"."} and (self.separator == "," or not padded)
        elif self.separator == ";" or first_match(text, ",") >= 0:
            is_point = False
        else:
            is_point = not (padded if self.separator in ", " else beside_integers)
        if is_point:
            return "."
        whole, decimal = cell.replace(cell[-4], ""), cell.replace(",", ".") + "0"
        raise AmbiguousNumber(
            f"'{cell}' is ambiguous: its mark could be for decimals or for thousands. Write such "
            f"numbers as {whole} or as {decimal}.",
            row,
        )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        columns = map(_tidy, filter(is_text, self.table.columns))
        return {mark for column in columns for mark in decimal_marks(column)}


def _lists(text: pa.Array) -> np.ndarray:
    """Parse lists and arrays as pandas writes them into cells: always with decimal points."""
    for pattern, message in _UNREADABLE.items():
        if (row := first_match(text, f"(?s){pattern}")) >= 0:
            raise BadRow(message, row)
    inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\],]", " "))
    empty = pc.match_substring_regex(text, f"{EMPTY}|^nan$")
    entries = pc.utf8_split_whitespace(pc.if_else(empty, None, inside))
    width, filled = _width(entries), np.asarray(entries.is_valid())
    try:
        return _among_gaps(parse(entries.flatten(), ".").reshape(-1, width), filled)
    except BadRow as error:
        raise BadRow(error.message, int(np.flatnonzero(filled)[error.row // width])) from None


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def to_numpy(column: pa.Array) -> np.ndarray:
    """Numbers, or nested lists of them, as [N, ...]. A missing one is NaN. Raises a BadRow."""
    shape, present = [len(column)], np.asarray(column.is_valid())
    column = _bare(column)
    while isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        if len(shape) > MAX_NESTING:
            raise BadRow(f"its lists are nested deeper than {MAX_NESTING}.")
        try:
            shape.append(_width(column))
        except BadRow as error:
            raise BadRow(error.message, error.row * shape[0] // len(column)) from None
        column = _bare(column.flatten())
    if pa.types.is_null(column.type) or pa.types.is_decimal(column.type) or column.null_count:
        column = column.cast(pa.float64(), safe=False)
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "biuf":
        raise BadRow(f"it holds {column.type}, not numbers.")
    if len(shape) == 1:
        return values
    return _among_gaps(values.reshape(present.sum(), *shape[1:]), present)


def _among_gaps(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """`values` in the rows that are `present`, and NaN in the others."""
    if present.all():
        return values
    filled = np.full((len(present), *values.shape[1:]), np.nan)
    filled[present] = values
    return filled


def _bare(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _width(lists: pa.Array) -> int:
    """The one length of all the lists."""
    lengths = pc.list_value_length(lists)
    usual = next(iter(pc.mode(lengths).field("mode").to_pylist()), 0)
    if (row := pc.index(pc.not_equal(lengths, usual), True).as_py()) >= 0:
        raise BadRow(f"it has {lengths[row]} values, where other rows have {usual}.", row)
    return int(usual)


def _tidy(text: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(pc.utf8_trim_whitespace(text.cast(pa.string()).fill_null("")))
    return pc.replace_substring(lower, "\N{MINUS SIGN}", "-")
