"""A table file in memory, and the parsing of its cells into arrays of numbers.

Numbers in text may have either decimal mark, and thousands marks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.data.sheets.reprs import unwrap
from rayirl.envs.encoding import BadRow

MAX_NESTING = 16
EMPTY = "^(|na|n/a|#n/a|<na>|null|none|nan)$"
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""A number such as 1.200 or 1,200, whose mark could be for decimals or for thousands."""
_TRUE = "^(true|yes|y|t|wahr|vrai|verdadero|vero)$"
_FALSE = "^(false|no|n|f|falsch|faux|falso)$"
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_GAP = r"[\s\x{a0}\x{202f}'\x{2019}]"
_SPACED = rf"^[-+]?\d+({_GAP}\d{{3}})+([.,]\d*)?$"
_OTHER = {".": ",", ",": "."}
_UNREADABLE = {
    r"\[.*\.\.\.": "the array was printed with '...' in place of most of its values. Write it with "
    ".tolist(), or save the table as Parquet.",
    r"^(\[.*)?\{": "the cell holds a dict. Give each of its values a column, and log reset()'s "
    "observation without its info.",
}


class AmbiguousNumber(BadRow):
    """Nothing in the file tells whether a mark is for decimals or for thousands."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    table: pa.Table
    rows: np.ndarray
    """Each row's number, as a spreadsheet or a data frame would show it."""
    separator: str = ","
    decimal: str | None = None
    """The decimal mark, where the user stated it."""
    notes: tuple[str, ...] = ()
    """What was left out or assumed in reading the file."""

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, table=self.table[rows], rows=self.rows[rows])

    def select(self, columns: Sequence[str] | Sequence[int]) -> Self:
        """Return these columns alone, so that no other affects which decimal mark is inferred."""
        return replace(self, table=self.table.select(columns))

    def head(self, name: str, count: int) -> Self:
        """Return the first `count` rows of one column."""
        return replace(self, table=self.table.select([name])[:count], rows=self.rows[:count])

    def column(self, name: str) -> pa.Array:
        """Return a column as one contiguous array, with any categories decoded."""
        column = self.table[name].combine_chunks()
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def text(self, name: str) -> pa.Array:
        """Return a column as trimmed text, with "" for an empty cell and 1 for `np.int64(1)`."""
        return unwrap(pc.utf8_trim_whitespace(self.column(name).cast(pa.string()).fill_null("")))

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as numbers [N, ...], with NaN for an empty cell. Raises a BadRow."""
        column = self.column(name)
        if not is_text(column):
            return to_numpy(column)
        text = _normalised(column)
        bare = unwrap(text)
        if first_match(bare, r"^[\[{]") >= 0:
            return _parse_lists(bare)
        return _parse_numbers(bare, self._decimal_mark(text) if bare is text else ".")

    def assumes_point(self) -> bool:
        """Return whether cells such as 1.200 are read as decimals with nothing to confirm it."""
        if self.decimal or self.separator not in "\t|" or self._decimal_marks:
            return False
        return any(first_match(_normalised(each), AMBIGUOUS) >= 0 for each in self.table.columns)

    def _decimal_mark(self, text: pa.Array) -> str:
        """Infer the decimal mark of a column from its own cells, or else from the other columns.

        Raises an AmbiguousNumber if neither decides. Integers beside a number with trailing zeros
        are evidence against a decimal point: a program that writes 1.2 as 1.200 would write 950 as
        950.000.
        """
        if self.decimal or (row := first_match(text, AMBIGUOUS)) < 0:
            return self.decimal or "."
        own = _proven_marks(text)
        marks = own or self._decimal_marks
        if len(own) == 1 or marks == {","}:
            return min(marks)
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
        cell = text[row].as_py()
        whole, decimal = cell.replace(cell[-4], ""), cell.replace(",", ".") + "0"
        raise AmbiguousNumber(
            f"'{cell}' is ambiguous: its mark could be for decimals or for thousands. Write such "
            f"numbers as {whole} or as {decimal}.",
            row,
        )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks that any text column proves."""
        columns = map(_normalised, filter(is_text, self.table.columns))
        return {mark for column in columns for mark in _proven_marks(column)}


def _parse_numbers(given: pa.Array, decimal: str) -> np.ndarray:
    """Convert lower-case cells to numbers [N]. Raises a BadRow.

    `decimal` is the decimal mark of the cells that are AMBIGUOUS. Booleans become 0 and 1, and
    empty cells NaN. The result has an integer dtype if every cell is an integer.
    """
    text = given
    spaced = pc.match_substring_regex(given, _SPACED)
    if pc.any(spaced).as_py():
        text = pc.if_else(spaced, pc.replace_substring_regex(text, _GAP, ""), text)
    for number, words in {"1": _TRUE, "0": _FALSE, "nan": EMPTY}.items():
        text = pc.if_else(pc.match_substring_regex(text, words), number, text)
    for mark in ".,":
        grouped = pc.match_substring_regex(text, _grouped_by(mark))
        if mark == decimal:
            grouped = pc.and_not(grouped, pc.match_substring_regex(text, AMBIGUOUS))
        if pc.any(grouped).as_py():
            text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
    text = pc.replace_substring(text, ",", ".")
    if (row := pc.index(pc.match_substring_regex(text, _NUMBER), False).as_py()) >= 0:
        raise BadRow(f"'{given[row].as_py()[:40]}' is not a number.", row)
    whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
    return np.asarray(text.cast(pa.int64() if whole else pa.float64()))


def _proven_marks(text: pa.Array) -> set[str]:
    """Return the decimal marks that the cells prove: 0,5 and 1.200.000 both prove the comma."""
    clear = text.filter(pc.invert(pc.match_substring_regex(text, AMBIGUOUS)))
    proofs = {x: rf"^[-+]?\d*\{x}\d+(e[-+]?\d+)?$|{_grouped_by(_OTHER[x])}" for x in ".,"}
    return {mark for mark, pattern in proofs.items() if first_match(clear, pattern) >= 0}


def first_match(text: pa.Array, pattern: str) -> int:
    """Return the index of the first cell that matches, or -1."""
    return int(pc.index(pc.match_substring_regex(text, pattern), True).as_py())


def _grouped_by(mark: str) -> str:
    """Return the pattern of a number that has `mark` between its thousands, or Indian lakhs."""
    lakhs = r"(,\d\d)*" if mark == "," else ""
    return rf"^[-+]?[1-9]\d{{0,2}}{lakhs}(\{mark}\d{{3}})+(\{_OTHER[mark]}\d*(e[-+]?\d+)?)?$"


def _parse_lists(text: pa.Array) -> np.ndarray:
    """Parse cells that hold lists or printed arrays into [N, width]. Raises a BadRow.

    Their numbers always have decimal points, as pandas writes them.
    """
    for pattern, message in _UNREADABLE.items():
        if (row := first_match(text, f"(?s){pattern}")) >= 0:
            raise BadRow(message, row)
    inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\],]", " "))
    empty = pc.match_substring_regex(text, EMPTY)
    entries = pc.utf8_split_whitespace(pc.if_else(empty, None, inside))
    width, filled = _width(entries), np.asarray(entries.is_valid())
    try:
        return _with_missing_rows(_parse_numbers(entries.flatten(), ".").reshape(-1, width), filled)
    except BadRow as error:
        raise BadRow(error.message, int(np.flatnonzero(filled)[error.row // width])) from None


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def to_numpy(column: pa.Array) -> np.ndarray:
    """Convert numbers, or nested lists of them, to [N, ...]. Null is NaN. Raises a BadRow."""
    shape = [len(column)]
    present = np.asarray(column.is_valid())
    column = storage_of(column)
    while isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        if len(shape) > MAX_NESTING:
            raise BadRow(f"its lists are nested deeper than {MAX_NESTING}.")
        try:
            shape.append(_width(column))
        except BadRow as error:
            raise BadRow(error.message, error.row * shape[0] // len(column)) from None
        column = storage_of(column.flatten())
    if pa.types.is_null(column.type) or pa.types.is_decimal(column.type) or column.null_count:
        column = column.cast(pa.float64(), safe=False)
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "biuf":
        raise BadRow(f"it holds {column.type}, not numbers.")
    if len(shape) == 1:
        return values
    return _with_missing_rows(values.reshape(present.sum(), *shape[1:]), present)


def _with_missing_rows(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return an array that has `values` in the rows that are `present`, and NaN in the others."""
    if present.all():
        return values
    filled = np.full((len(present), *values.shape[1:]), np.nan)
    filled[present] = values
    return filled


def storage_of(column: pa.Array) -> pa.Array:
    """Return the array that underlies an Arrow extension array, or else `column` itself."""
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _width(lists: pa.Array) -> int:
    """Return the length that all the lists have, or raise a BadRow at the first that differs."""
    lengths = pc.list_value_length(lists)
    usual = next(iter(pc.mode(lengths).field("mode").to_pylist()), 0)
    if (row := pc.index(pc.not_equal(lengths, usual), True).as_py()) >= 0:
        raise BadRow(f"it has {lengths[row]} values, where other rows have {usual}.", row)
    return int(usual)


def _normalised(text: pa.Array) -> pa.Array:
    """Return the cells trimmed and in lower case, with ASCII minus signs."""
    lower = pc.utf8_lower(pc.utf8_trim_whitespace(text.cast(pa.string()).fill_null("")))
    return pc.replace_substring(lower, "\N{MINUS SIGN}", "-")
