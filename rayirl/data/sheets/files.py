"""Finding tables, and reading them from Parquet, and from CSV the way spreadsheets save it."""

import csv
import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayirl.data.sheets.lines import Splits, is_comment, split, splits_of
from rayirl.data.sheets.sheet import MAX_NESTING, Sheet
from rayirl.errors import InputError, describe

HEADER_WITHIN, ROWS_AT_ONCE = 50, 50_000

NOT_UTF8 = "is not UTF-8 text. Save it as 'CSV UTF-8'."


class Header(NamedTuple):
    separator: str
    names: list[str]
    rows: int
    """Those above the data."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """The readers of other formats raise errors of every kind on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except Exception as error:
        raise InputError(
            f"{path} is cut off or damaged ({describe(error)[:200]}). Copy or export it again."
        ) from None


def read_parquet(path: Path, check: Callable[[int, int, dict[bytes, bytes]], None]) -> Sheet:
    """Before any row is read, `check` sees the numbers of rows and values, and the metadata."""
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        check(file.metadata.num_rows, values, file.metadata.metadata or {})
        # In batches, since decoding a whole column of lists takes several times its size.
        table = pa.Table.from_batches(file.iter_batches(), file.schema_arrow)
    for _ in range(MAX_NESTING):
        table = table.flatten()  # A struct's fields become obs.goal and the like.
    return Sheet(path, table, np.arange(len(table)))


def read_csv(path: Path, find_header: Callable[[Splits], Header]) -> Sheet:
    """Every cell as text."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = list(islice(file, HEADER_WITHIN))
        if "\0" in "".join(lines):
            raise InputError(f"{path} {NOT_UTF8}")
        if not "".join(lines).strip():
            raise InputError(f"{path} is empty.")
        separator, names, skipped = find_header(splits_of(lines))
        file.seek(0)
        list(islice(split(file, separator), skipped))
        rows = (
            [*_cells(path, cells, names, row), str(row)]
            for row, cells in _records(path, split(file, separator, strict=True), skipped)
            if "".join(cells).strip() and cells != names and not is_comment(cells, names, separator)
        )
        schema = pa.schema([(name, pa.string()) for name in [*names, ""]])
        batches = [
            pa.record_batch(list(zip(*some, strict=True)), schema)
            for some in iter(lambda: list(islice(rows, ROWS_AT_ONCE)), [])
        ]
    table = pa.Table.from_batches(batches, schema)
    numbers = pc.cast(table.column(len(names)), pa.int64()).to_numpy()
    return Sheet(path, table.remove_column(len(names)), numbers, separator)


def refuse_totals(sheet: Sheet) -> None:
    """Raise if a CSV ends on a spreadsheet's row of totals."""
    last = sheet.table[0][-1].as_py() if len(sheet.rows) else ""
    if re.match(r"(?i)\s*(grand )?(total|sum)s?:?\s*$", last):
        raise InputError(f"{sheet.path}, row {sheet.rows[-1]} holds totals, not data. Remove it.")


def _records(path: Path, reader: Iterator[list[str]], row: int) -> Iterator[tuple[int, list[str]]]:
    try:
        for cells in reader:
            yield (row := row + 1), cells
    except csv.Error as error:
        raise InputError(
            f"{path}, row {row + 1} has a stray quote, or a huge cell ({error}). Within a cell, "
            'write a quote as "".'
        ) from None


def _cells(path: Path, cells: list[str], names: list[str], row: int) -> list[str]:
    """Spreadsheets leave out empty cells at the end of a row, or add them."""
    if len(cells) != len(names) and "".join(cells[len(names) :]).strip():
        raise InputError(
            f"{path}, row {row} has {len(cells)} cells under {len(names)} column names. "
            "Quote numbers with decimal commas, or separate cells with semicolons."
        )
    return (cells + [""] * (len(names) - len(cells)))[: len(names)]


def magic_bytes(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(4)


def matches(pattern: str, folder: Path) -> list[Path]:
    pattern = os.path.expanduser(pattern)
    if os.path.exists(folder / pattern):
        return [folder / pattern]
    found = glob.glob(pattern, root_dir=folder, recursive=True)
    if not found:
        raise InputError(f"there is no {folder / pattern}.")
    return [folder / name for name in sorted(found, key=natural_order)]


def natural_order(path: object) -> list[Any]:
    """Sorts file2 before file10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"([0-9]+)", str(path)))]
