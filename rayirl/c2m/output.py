"""The user's table again, with a column of clusters."""

import csv
from codecs import BOM_UTF8
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayirl.c2m.data import Data, unused
from rayirl.data.sheets.cells import as_text
from rayirl.data.sheets.files import magic_bytes
from rayirl.io.fs import replacing

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")


def default_path(source: Path) -> Path:
    suffix = source.suffix.lower()
    suffix = {".npz": ".npy", ".pq": ".parquet", ".txt": ".csv"}.get(suffix, suffix)
    return source.with_name(f"{source.stem}-clusters{suffix}")


def write(data: Data, labels: np.ndarray, path: Path) -> None:
    """A .npy file holds the labels alone."""
    table = data.sheet.table.append_column(unused("cluster", data.names), pa.array(labels))
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".parquet":
            pq.write_table(table, scratch)
        elif suffix == ".npy":
            with scratch.open("wb") as file:
                np.save(file, labels)
        else:
            separator = "\t" if suffix == ".tsv" else data.sheet.separator.replace(" ", ",")
            marked = magic_bytes(data.sheet.path).startswith(
                BOM_UTF8
            )  # Excel needs it for accents.
            _write_csv(table, scratch, separator, "utf-8-sig" if marked else "utf-8")


def _write_csv(table: pa.Table, path: Path, separator: str, encoding: str) -> None:
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(as_text, table.column_names))
        for batch in table.to_batches(10_000):
            writer.writerows(zip(*(map(as_text, each.to_pylist()) for each in batch), strict=True))
