"""The flat table of demonstrations, as Parquet and CSV."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from rayirl.demos.demonstrations import Demonstrations, check_size
from rayirl.places import replacing
from rayirl.sheets import files
from rayirl.sheets.sheet import Sheet
from rayirl.storage import check_stamp, stamp

_STAMP = b"rayirl"


def read_parquet(path: Path) -> Sheet:
    def check(rows: int, values: int, metadata: dict[bytes, bytes]) -> None:
        check_size(path, rows, 4 * values)
        if _STAMP in metadata:
            check_stamp(json.loads(metadata[_STAMP]), "demos", path)

    return files.read_parquet(path, check)


def read_csv(path: Path, wanted: Callable[[str], bool]) -> Sheet:
    """The header is the early line with the most names that are `wanted`."""

    def likeness(header: files.Header) -> tuple[int, ...]:
        words = sum(name.strip()[:1].isalpha() for name in header.names)  # A title has few.
        return sum(map(wanted, header.names)), len(header.names), words, -header.rows

    def find_header(splits: files.Splits) -> files.Header:
        headers = [
            files.Header(separator, names, line)
            for separator, lines in splits.items()
            for line, names in enumerate(lines, 1)
        ]
        return max(headers, key=likeness)

    return files.read_csv(path, find_header)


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
