"""Reading and writing tables as Parquet, and as CSV the way spreadsheets save it."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from rayirl.demos.demonstrations import MAX_NESTING, Demonstrations, check_size
from rayirl.demos.sheet import Sheet
from rayirl.errors import InputError, describe
from rayirl.places import replacing
from rayirl.storage import check_stamp, stamp

SEPARATORS, HEADER_WITHIN, ROWS_AT_ONCE = ",;\t|", 50, 50_000
_STAMP = b"rayirl"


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


def read_parquet(path: Path) -> Sheet:
    with pq.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        check_size(path, file.metadata.num_rows, 4 * values)
        if stamped := (file.metadata.metadata or {}).get(_STAMP):
            check_stamp(json.loads(stamped), "demos", path)
        # In batches, since decoding a whole column of lists takes several times its size.
        table = pa.Table.from_batches(file.iter_batches(), file.schema_arrow)
    for _ in range(MAX_NESTING):
        table = table.flatten()  # A struct's fields become obs.goal and the like.
    return Sheet(path, table, np.arange(len(table)))


def read_csv(path: Path, wanted: Callable[[str], bool]) -> Sheet:
    """Every cell as text. The header is the early line with the most names that are `wanted`."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = list(islice(file, HEADER_WITHIN))
        if "\0" in "".join(lines):
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
        if not "".join(lines).strip():
            raise InputError(f"{path} is empty: it holds no episodes.")
        splits = {
            (skipped, separator): next(csv.reader([line], delimiter=separator), [])
            for skipped, line in enumerate(lines)
            for separator in SEPARATORS
        }
        (skipped, separator), names = max(
            splits.items(), key=lambda each: (sum(map(wanted, each[1])), len(each[1]))
        )
        file.seek(0)
        reader = csv.reader(islice(file, skipped + 1, None), delimiter=separator)
        rows = (
            [*_cells(path, cells, names, row), str(row)]
            for row, cells in enumerate(reader, skipped + 2)
            if "".join(cells).strip() and cells != names
        )
        schema = pa.schema([(name, pa.string()) for name in [*names, ""]])
        batches = [
            pa.record_batch(list(zip(*some, strict=True)), schema)
            for some in iter(lambda: list(islice(rows, ROWS_AT_ONCE)), [])
        ]
    table = pa.Table.from_batches(batches, schema)
    check_size(path, len(table))
    numbers = pc.cast(table.column(len(names)), pa.int64()).to_numpy()
    return Sheet(path, table.remove_column(len(names)), numbers)


def _cells(path: Path, cells: list[str], names: list[str], row: int) -> list[str]:
    """Spreadsheets leave out empty cells at the end of a row, or add them."""
    if len(cells) != len(names) and "".join(cells[len(names) :]).strip():
        raise InputError(
            f"{path}, row {row} has {len(cells)} cells under {len(names)} column names. "
            "Quote numbers with decimal commas, or separate cells with semicolons."
        )
    return (cells + [""] * (len(names) - len(cells)))[: len(names)]


def write_table(demos: Demonstrations, path: Path) -> None:
    """The flat table, as CSV or Parquet by the suffix of `path`."""
    columns = demos.columns()
    with replacing(path) as scratch:
        if path.suffix.lower() == ".csv":
            spread = dict(pair for column in columns.items() for pair in _spread(*column))
            pyarrow.csv.write_csv(pa.table(spread), scratch)
        else:
            nested = {name: _nested(values) for name, values in columns.items()}
            metadata = {_STAMP: json.dumps(stamp("demos"))}
            pq.write_table(pa.table(nested, metadata=metadata), scratch)


def _spread(name: str, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if values.ndim == 1:
        yield name, values
    else:
        for index, column in enumerate(values.reshape(len(values), -1).T):
            yield f"{name}_{index}", column


def _nested(values: np.ndarray) -> pa.Array:
    array = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array
