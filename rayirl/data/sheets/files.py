"""Finding table files, and reading Parquet and CSV into a `Sheet`."""

import csv
import glob
import gzip
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from rayirl.data.sheets.lines import MAX_LINE_BYTES, Splits, is_comment, split, splits_of
from rayirl.data.sheets.sheet import MAX_NESTING, Sheet
from rayirl.errors import InputError, describe

HEADER_WITHIN = 50
"""The header must be among this many first lines."""
BATCH_ROWS = 50_000
CSV, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
NOT_UTF8 = "is not UTF-8 text. Save it as 'CSV UTF-8'."


class Header(NamedTuple):
    separator: str
    names: list[str]
    rows: int
    """The number of rows above the data, including the header."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any error that is raised while reading `path` into an InputError.

    Third-party readers raise errors of every type on a corrupted file.
    """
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
    """Read a Parquet file, with the fields of structs as columns.

    `check` is called before any row is read, with the number of rows, the number of values and the
    metadata. It may raise to refuse the file.
    """
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        check(file.metadata.num_rows, values, file.metadata.metadata or {})
        # In batches, since decoding a whole column of lists takes several times its size.
        table = pa.Table.from_batches(file.iter_batches(), file.schema_arrow)
    return Sheet(path, _flattened(table), np.arange(len(table)))


def read_json_lines(path: Path) -> Sheet:
    """Read a file with one JSON object in each line, with the keys of inner objects as columns."""
    try:
        table = pyarrow.json.read_json(path, pyarrow.json.ReadOptions(block_size=MAX_LINE_BYTES))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{path} is not JSON Lines that a table can hold ({str(error)[:200]}). Write one "
            "object in each line, with the same kind of value for a key in every line."
        ) from None
    return Sheet(path, _flattened(table), np.arange(len(table)) + 1)


def _flattened(table: pa.Table) -> pa.Table:
    for _ in range(MAX_NESTING):
        table = table.flatten()  # A struct's fields become obs.goal and the like.
    return table


def format_of(path: Path) -> str:
    """Return a file's suffix in lower case: for a gzipped text file, the one before `.gz`."""
    inner = Path(path.stem).suffix.lower()
    return inner if _is_gzipped(path) and inner in (*CSV, *JSON_LINES) else path.suffix.lower()


def text_size(path: Path, limit: int) -> int:
    """Return a file's size in bytes. A gzipped one is unpacked to count them, up to `limit`."""
    if not _is_gzipped(path):
        return path.stat().st_size
    with gzip.open(path) as file:
        return file.seek(limit)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_csv(path: Path, find_header: Callable[[Splits], Header]) -> Sheet:
    """Read a CSV file with every cell as text.

    `find_header` chooses the separator and the header from the first lines.
    """
    opener = gzip.open if _is_gzipped(path) else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = list(islice(file, HEADER_WITHIN))
        if "\0" in "".join(lines):
            raise InputError(f"{path} {NOT_UTF8}")
        if not "".join(lines).strip():
            raise InputError(f"{path} is empty.")
        header = find_header(splits_of(lines))
        file.seek(0)
        rows = _data_rows(path, file, header)
        schema = pa.schema([(name, pa.string()) for name in ["", *header.names]])
        batches = []
        while batch := list(islice(rows, BATCH_ROWS)):
            batches.append(pa.record_batch(list(zip(*batch, strict=True)), schema))
    table = pa.Table.from_batches(batches, schema)
    numbers = table[0].cast(pa.int64()).to_numpy()
    return Sheet(path, table.remove_column(0), numbers, header.separator)


def refuse_totals(sheet: Sheet) -> None:
    """Raise if a CSV ends on a spreadsheet's row of totals."""
    last = sheet.table[0][-1].as_py() if len(sheet.rows) else ""
    if re.match(r"(?i)\s*(grand )?(total|sum)s?:?\s*$", last):
        raise InputError(f"{sheet.path}, row {sheet.rows[-1]} holds totals, not data. Remove it.")


def _data_rows(path: Path, lines: Iterator[str], header: Header) -> Iterator[list[str]]:
    """Yield each row below the header, as its number followed by one cell per column.

    Blank rows, comments and repeats of the header are skipped. Rows are padded or trimmed, since
    spreadsheets omit or add empty cells at the end of a row.
    """
    separator, names, row = header
    list(islice(split(lines, separator), header.rows))
    try:
        for cells in split(lines, separator, strict=True):
            row += 1
            if not "".join(cells).strip() or cells == names or is_comment(cells, names, separator):
                continue
            if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
                raise InputError(
                    f"{path}, row {row} has {len(cells)} cells under {len(names)} column names. "
                    "Quote numbers with decimal commas, or separate cells with semicolons."
                )
            yield [str(row), *cells[: len(names)], *[""] * (len(names) - len(cells))]
    except csv.Error as error:
        raise InputError(
            f"{path}, row {row + 1} has a stray quote, or a huge cell ({error}). Within a cell, "
            'write a quote as "".'
        ) from None


def magic_bytes(file: Path) -> bytes:
    """Return the first four bytes of a file, which identify most binary formats."""
    with file.open("rb") as opened:
        return opened.read(4)


def matches(pattern: str, folder: Path) -> list[Path]:
    """Return the paths that a name or glob pattern matches, relative to `folder`, or raise."""
    pattern = os.path.expanduser(pattern)
    if os.path.exists(folder / pattern):
        return [folder / pattern]
    found = glob.glob(pattern, root_dir=folder, recursive=True)
    if not found:
        raise InputError(f"there is no {folder / pattern}.")
    return [folder / name for name in sorted(found, key=natural_sort_key)]


def natural_sort_key(path: object) -> list[int | str]:
    """Return a sort key under which file2 comes before file10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"([0-9]+)", str(path)))]
