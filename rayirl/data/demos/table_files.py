"""Reading and writing the flat table of demonstrations, as Parquet and CSV."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from rayirl.data.demos.demonstrations import Demonstrations, check_size
from rayirl.data.sheets import files
from rayirl.data.sheets.lines import Splits, uncommented
from rayirl.data.sheets.sheet import Sheet
from rayirl.errors import InputError
from rayirl.io.fs import replacing
from rayirl.io.storage import check_format, format_header

_STAMP, _NOTES, _FEATURES = b"rayirl", b"rayirl.notes", b"rayirl.features"
_WORD = r"(?i)(?!(true|false|nan|inf)$|np\.|tensor\(|array\()[^\W\d]"


def read_parquet(path: Path) -> Sheet:
    """Read a Parquet table, after checking its size and any format version."""

    def check(rows: int, values: int, metadata: dict[bytes, bytes]) -> None:
        check_size(path, rows, 4 * values)
        if _STAMP in metadata:
            check_format(json.loads(metadata[_STAMP]), "demos", path)

    return files.read_parquet(path, check)


def is_own(sheet: Sheet) -> bool:
    """Return whether rayirl wrote the table, so that its actions' dtype gives their kind."""
    return _STAMP in (sheet.table.schema.metadata or {})


def stored_notes(sheet: Sheet) -> list[str] | None:
    """Return the notes of the original log that a sweep's copy stores, or None if it has none."""
    notes = (sheet.table.schema.metadata or {}).get(_NOTES)
    return None if notes is None else list(map(str, json.loads(notes)))


def stored_feature_names(sheet: Sheet) -> tuple[str, ...]:
    """Return the original log's names for the observation's entries, if the table stores them."""
    return tuple(map(str, json.loads((sheet.table.schema.metadata or {}).get(_FEATURES, "[]"))))


def read_csv(path: Path, wanted: Callable[[str], bool]) -> Sheet:
    """Read a CSV log, whose header is the early line with the most names that are `wanted`."""

    def unmarked(names: list[str]) -> list[str]:
        """Remove any comment marker from the first name, unless that name is wanted with it."""
        first = [name if wanted(name) else uncommented(name) for name in names[:1]]
        return names if set(first) & set(names) else first + names[1:]

    def header_score(header: files.Header) -> tuple[int, ...]:
        names = unmarked(header.names)
        return sum(map(wanted, names)), len(names), _count_words(names), -header.rows

    def find_header(splits: Splits) -> files.Header:
        headers = [
            files.Header(separator, names, line)
            for separator, lines in splits.items()
            for line, names in enumerate(lines, 1)
        ]
        header = max(headers, key=header_score)
        if _are_values(unmarked(header.names), wanted):
            raise InputError(
                f"{path} has no header: row {header.rows} holds values, not names. Add a first "
                "line that names the columns, such as obs_0,obs_1,action,reward,done. "
                "numpy.savetxt writes one with header=."
            )
        return header

    sheet = files.read_csv(path, find_header)
    files.refuse_totals(sheet)
    return replace(sheet, table=sheet.table.rename_columns(unmarked(sheet.table.column_names)))


def _count_words(names: list[str]) -> int:
    """Count the cells that could be names. A title has few, and a row of values none."""
    return sum(bool(re.match(_WORD, name.strip())) for name in names)


def _are_values(cells: list[str], wanted: Callable[[str], bool]) -> bool:
    """Return whether a row holds values and not names. pandas' 0, 1, 2 count as names."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    if any(wanted(cell) and _count_words([cell]) for cell in cells):
        return False
    if all(map(str.isdecimal, cells)) and (np.diff(list(map(float, cells))) > 0).all():
        return not any(map(wanted, cells))
    return 2 * _count_words(cells) < len(cells)


def write_table(demos: Demonstrations, path: Path, with_notes: bool = False) -> None:
    """Write the flat table atomically, as CSV or Parquet according to the suffix of `path`.

    `with_notes` stores the notes in the metadata of a Parquet file.
    """
    columns = demos.columns()
    with replacing(path) as scratch:
        if path.suffix.lower() == ".csv":
            flat = dict(pair for column in columns.items() for pair in _csv_columns(*column))
            pyarrow.csv.write_csv(pa.table(flat), scratch)
        else:
            arrays = {name: nested(values) for name, values in columns.items()}
            metadata = {_STAMP: json.dumps(format_header("demos"))}
            if demos.feature_names:
                metadata[_FEATURES] = json.dumps(demos.feature_names)
            if with_notes:
                metadata[_NOTES] = json.dumps(demos.reading_notes + demos.action_notes)
            pq.write_table(pa.table(arrays, metadata=metadata), scratch, write_page_checksum=True)


def _csv_columns(name: str, values: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
    """Yield a named column for each entry of `values` [N, ...]. NaN becomes an empty cell."""
    is_float_action = name == "action" and values.dtype.kind == "f"
    keeps_point = is_float_action and (np.abs(values) < 1e15).all() and (values % 1 == 0).all()
    for index, entries in enumerate(values.reshape(len(values), -1).T):
        column = pa.array(entries, from_pandas=True)
        if keeps_point:  # Written as 100 in place of 100.0, it would be read back as discrete.
            column = column.cast(pa.float64()).cast(pa.decimal128(18, 1))
        yield name if values.ndim == 1 else f"{name}_{index}", column


def nested(values: np.ndarray) -> pa.Array:
    """Convert `values` [N, ...] to one Arrow column of nested fixed-size lists."""
    array = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array
