"""Which columns of a table are no measurements, and so are not clustered."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.c2m.header import MISSING, NUMERIC
from rayirl.data.sheets.lines import uncommented
from rayirl.data.sheets.sheet import Sheet, is_text
from rayirl.envs.encoding import BadRow

LABELS = r"(?i)(labels?|class|cluster|target|group)(_\d+)?"
_ID = r"(?i:|id|index|idx|row|no\.?|nr\.?|#|unnamed: 0|__index_level_\d__|.*[ _.-]id|id[ _.-].*)"
_ID_IF_DISTINCT = r"(?i).*(id|[ _](no|nr|number|key)\.?)"
_COUNTED_FROM = 8


def reason_against(sheet: Sheet, name: str) -> str | None:
    column = sheet.table[name]
    if is_text(column):
        text = sheet.text(name)
        filled = text.filter(pc.invert(pc.match_substring_regex(text, MISSING)))
        numeric = pc.mean(pc.match_substring_regex(filled, rf"{NUMERIC}|^\[+[-\d\s.]")).as_py()
        if (numeric or 0) < 0.5:
            return "empty" if numeric is None else "text"
    elif not _holds_numbers(column.type):
        return "not numbers"
    plain = plain_name(sheet, name)
    if re.fullmatch(rf"{_ID}|.*[a-z](Id|ID)", plain) or _tells_rows_apart(sheet, name):
        return "an id"
    return "labels" if re.fullmatch(LABELS, plain) else None


def plain_name(sheet: Sheet, name: str) -> str:
    """Return a column's name without the comment marker that may start the header."""
    return uncommented(name) if name == sheet.table.column_names[0] else name


def _tells_rows_apart(sheet: Sheet, name: str) -> bool:
    """Whole numbers that count the rows, or that all differ under a name like an id's."""
    with suppress(BadRow):
        values = sheet.select([name]).numbers(name)
        is_telling = len(values) >= _COUNTED_FROM and sheet.table.num_columns > 1
        if is_telling and values.ndim == 1 and values.dtype.kind in "iu":
            gaps = np.diff(np.sort(values))
            return bool((gaps == 1).all() or (gaps.all() and re.fullmatch(_ID_IF_DISTINCT, name)))
    return False


def _holds_numbers(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return _holds_numbers(kind.value_type)
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )
