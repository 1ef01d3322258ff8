"""One file of a table, whose cells become arrays of numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.envs.encoding import BadRow

MAX_NESTING = 16
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_WORDS = {
    "1": "true|yes|y|t|wahr|vrai|verdadero|vero",
    "0": "false|no|n|f|falsch|faux|falso",
    "nan": "|na|n/a|#n/a|null|none",
}


@dataclass(frozen=True)
class Sheet:
    path: Path
    table: pa.Table
    rows: np.ndarray
    """Each row's number, as a spreadsheet or a data frame would show it."""
    separator: str = ","

    def select(self, columns: Sequence[str] | Sequence[int]) -> Self:
        """These columns alone, so that no other has a say in what a comma means."""
        return replace(self, table=self.table.select(columns))

    def numbers(self, name: str) -> np.ndarray:
        """A column as [N, ...], with NaN for an empty cell. Raises a BadRow."""
        column = self.table[name].combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if not is_text(column):
            return to_numpy(column)
        text = _tidy(column)
        if not pc.any(pc.starts_with(text, "[")).as_py():
            return self._parse(text, self._decimal_marks)
        # A list or an array, as pandas writes one into a cell: always with decimal points.
        inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\],]", " "))
        entries = pc.utf8_split_whitespace(pc.if_else(pc.equal(text, ""), None, inside))
        width, filled = _width(entries), np.asarray(entries.is_valid())
        try:
            return _among_gaps(self._parse(entries.flatten(), {"."}).reshape(-1, width), filled)
        except BadRow as error:
            raise BadRow(error.message, int(np.flatnonzero(filled)[error.row // width])) from None

    def _parse(self, given: pa.Array, marks: set[str]) -> np.ndarray:
        text = pc.replace_substring_regex(given, r"(\d)[\s\x{a0}\x{202f}'](\d{3})", r"\1\2")
        for number, words in _WORDS.items():
            text = pc.if_else(pc.match_substring_regex(text, f"^({words})$"), number, text)
        if marks == {","}:
            text = pc.replace_substring(text, ".", "")
        if marks:
            text = pc.replace_substring(text, ",", "." if "," in marks else "")
        if (row := pc.index(pc.match_substring_regex(text, _NUMBER), False).as_py()) >= 0:
            cell = given[row].as_py()[:40]
            if not marks and re.fullmatch(r"-?\d+,\d{3}", cell):
                raise BadRow(f"'{cell}' could be a decimal or thousands. Write a point.", row)
            raise BadRow(f"'{cell}' is not a number.", row)
        whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
        return np.asarray(text.cast(pa.int64() if whole else pa.float64()))

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Of the point and the comma, those that some cell uses as no thousands mark could be."""
        marks = set()
        for column in map(_tidy, filter(is_text, self.table.columns)):
            for mark, other in (".,", ",."):
                decimal = rf"^[-+]?(\d*|\d{{1,3}}(\{other}\d{{3}})+)\{mark}\d+(e[-+]?\d+)?$"
                grouped = rf"^[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}$"
                fits = (pc.match_substring_regex(column, each) for each in (decimal, grouped))
                if mark not in marks and pc.any(pc.and_not(*fits)).as_py():
                    marks.add(mark)
        return marks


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
