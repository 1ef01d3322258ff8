"""A user's table: reading it, choosing the columns to cluster, and writing it back with labels."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayirl.c2m.columns import LABELS, MISSING, exclusion_reason, find_header, plain_name
from rayirl.c2m.params import MAX_MAGNITUDE, check_size
from rayirl.data.sheets import files
from rayirl.data.sheets.cells import escape_formula
from rayirl.data.sheets.sheet import Sheet
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError, suggest
from rayirl.io.fs import replacing

ARRAYS, PARQUET = (".npy", ".npz"), (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET, *ARRAYS)
OUTPUT_SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")
MAX_BYTES = 2 * 2**30
MAX_NAMED_COLUMNS = 64
"""A wider NumPy array becomes one column of lists."""
IS_MISSING = (
    "the value is missing. Fill it in, or leave out the column or the row: `rayirl c2m` skips such "
    "rows with --skip-missing."
)
IS_HUGE = "the value is infinite or too large. Fill it in, or leave out the row or the column."


@dataclass(frozen=True)
class Data:
    """A table read from a CSV, Parquet or NumPy file."""

    sheet: Sheet

    @classmethod
    def read(cls, path: Path, header_row: int | None = None) -> Self:
        """Read a file, and make its column names unique. `header_row` is as in `find_header`."""
        if not path.is_file():
            raise InputError(f"there is no file {path}.")
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise InputError(
                f"{path} is not a table that rayirl reads. Save it as .csv or .parquet."
            )
        with files.reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**30} GB.")
            if suffix in ARRAYS:
                return cls(_read_numpy(path))
            sheet = _read_parquet(path) if suffix in PARQUET else _read_csv(path, header_row)
            names: dict[str, None] = {}
            for name in sheet.table.column_names:
                names[_unique(name.strip(), names)] = None
        table = sheet.table.rename_columns(list(names))
        return cls(replace(sheet, table=table.replace_schema_metadata(sheet.table.schema.metadata)))

    @property
    def names(self) -> list[str]:
        return list(self.sheet.table.column_names)

    def find(self, wanted: str) -> str:
        """Return the name of the column that the user means, ignoring case unless it decides."""
        found = [name for name in self.names if name.lower() == wanted.strip().lower()]
        found += [n for n in self.names if plain_name(self.sheet, n).lower() == wanted.lower()]
        if not found:
            hint = suggest(wanted, self.names)
            raise InputError(f"{self.sheet.path} has no column '{wanted}'. {hint}")
        return wanted if wanted in found else found[0]

    def choose(
        self, ignored: Sequence[str] = (), only: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """Return the columns to cluster, and the reason why each of the others is left out.

        If `only` names columns, these are taken without asking whether they hold measurements.
        """
        left_out = dict.fromkeys(map(self.find, ignored), "asked")
        names = [n for n in dict.fromkeys(map(self.find, only)) or self.names if n not in left_out]
        with files.reading(self.sheet.path):
            reasons = {} if only else {name: exclusion_reason(self.sheet, name) for name in names}
        left_out |= {name: reason for name, reason in reasons.items() if reason}
        return [name for name in names if name not in left_out], left_out

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Return these columns as finite floats [n, d], with columns of lists flattened."""
        sheet = self.sheet.select(names)
        if len(sheet.rows) < 2:
            had = "only one row" if len(sheet.rows) else "no rows"
            raise InputError(f"{sheet.path} has {had} of data. Clustering takes two or more.")
        if not names:
            raise InputError(
                f"{sheet.path} has no column of numbers to cluster: it has "
                f"{', '.join(self.names[:10])}. Use --columns, or encode text as numbers."
            )
        return np.hstack([self._numbers(sheet, name) for name in names])

    def complete_rows(self, names: Sequence[str]) -> np.ndarray:
        """Return whether each row [n] has a value in all these columns."""
        sheet, complete = self.sheet.select(names), np.ones(len(self.sheet.rows), bool)
        for name in names if len(complete) else ():
            complete &= ~np.isnan(self._parsed(sheet, name)).any(1)
        return complete

    def with_rows(self, kept: np.ndarray) -> Self:
        """Return the rows where `kept` [n] is true."""
        sheet = self.sheet
        return type(self)(replace(sheet, table=sheet.table.filter(kept), rows=sheet.rows[kept]))

    def labels(self, name: str) -> np.ndarray:
        """Return a column of labels as integers from 0. The labels 1 and 1.0 are the same."""
        with files.reading(self.sheet.path):
            text = self.sheet.text(name)
        if (row := pc.index(pc.match_substring_regex(text, MISSING), True).as_py()) >= 0:
            raise self._error_at(name, row, "the label is missing. Fill it in, or remove the row.")
        cells = pc.replace_substring_regex(text, r"^(-?\d+)[.,]0+$", r"\1").to_pylist()
        return np.unique(cells, return_inverse=True)[1]

    def write(self, labels: np.ndarray, path: Path) -> None:
        """Write the table with an added column `cluster`. A .npy file holds the labels alone.

        The label -1 of a skipped row is an empty cell in a table.
        """
        column = pa.array(labels, mask=labels < 0)
        table = self.sheet.table.append_column(_unique("cluster", self.names), column)
        suffix = path.suffix.lower()
        with replacing(path) as scratch:
            if suffix == ".parquet":
                pq.write_table(table, scratch)
            elif suffix == ".npy":
                with scratch.open("wb") as file:
                    np.save(file, labels)
            else:
                separator = "\t" if suffix == ".tsv" else self.sheet.separator.replace(" ", ",")
                has_bom = files.magic_bytes(self.sheet.path).startswith(BOM_UTF8)
                _write_csv(table, scratch, separator, "utf-8-sig" if has_bom else "utf-8")

    def _parsed(self, sheet: Sheet, name: str) -> np.ndarray:
        """Return a column as floats [n, width], with NaN for a missing value."""
        try:
            return sheet.numbers(name).reshape(len(sheet.rows), -1).astype(float)
        except BadRow as error:
            raise self._error_at(name, error.row, error.message) from None

    def _numbers(self, sheet: Sheet, name: str) -> np.ndarray:
        values = self._parsed(sheet, name)
        if not (valid := np.abs(values) < MAX_MAGNITUDE).all():
            row, entry = np.argwhere(~valid)[0]
            where = f"{name}[{entry}]" if values.shape[1] > 1 else name
            raise self._error_at(
                where, row, IS_MISSING if np.isnan(values[row, entry]) else IS_HUGE
            )
        return values

    def _error_at(self, name: str, row: int | np.integer, message: str) -> InputError:
        """Return an error that names a cell by its row in the file and its column."""
        cell = f"row {self.sheet.rows[row]}, column '{name}'"
        return InputError(f"{self.sheet.path}, {cell}: {message}")


def default_output(source: Path) -> Path:
    """Return NAME-clusters beside the source file, in the same format where possible."""
    suffix = source.suffix.lower()
    suffix = {".npz": ".npy", ".pq": ".parquet", ".txt": ".csv"}.get(suffix, suffix)
    return source.with_name(f"{source.stem}-clusters{suffix}")


def _unique(name: str, taken: Container[str]) -> str:
    """Return the first of `name`, `name_2`, `name_3`, ... that is not taken."""
    options = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(each for each in options if each not in taken)


def _read_parquet(path: Path) -> Sheet:
    """Read a Parquet file, checking the size that it declares before loading it."""
    return files.read_parquet(path, lambda n, values, _: check_size(path, n, values // (n or 1)))


def _read_csv(path: Path, header_row: int | None) -> Sheet:
    """Read a CSV, which must be valid UTF-8 since its text is written back."""
    try:
        with path.open(encoding="utf-8") as file:
            check_size(path, sum(1 for line in file if line.strip()) - 1, 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} {files.NOT_UTF8}") from None
    sheet = files.read_csv(path, partial(find_header, path, header_row))
    check_size(path, *sheet.table.shape)
    files.refuse_totals(sheet)
    return sheet


def _write_csv(table: pa.Table, path: Path, separator: str, encoding: str) -> None:
    """Write a CSV with formulas escaped. Excel needs "utf-8-sig" to show accented letters."""
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(escape_formula, table.column_names))
        for batch in table.to_batches(10_000):
            writer.writerows(
                zip(*(map(escape_formula, each.to_pylist()) for each in batch), strict=True)
            )


def _read_numpy(path: Path) -> Sheet:
    """Read a NumPy file as columns x0, x1, ... (or one column X of lists), and any `label`."""
    if files.magic_bytes(path)[:1] == b"\x80":
        raise InputError(f"{path} is a pickle, which could run code. Save it with numpy.save.")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        points, labels = (loaded, None) if isinstance(loaded, np.ndarray) else _unpack(path, loaded)
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError(f"{path} holds Python objects. Save an array of numbers.") from None
    if points.dtype.kind not in "biuf" or not points.ndim or not points[:1].size:
        raise InputError(f"{path} holds {points.dtype} of shape {points.shape}, not numeric rows.")
    check_size(path, len(points), width := points[0].size)
    table = points.astype(float).reshape(len(points), width)
    if width <= MAX_NAMED_COLUMNS:
        columns = {f"x{index}": column for index, column in enumerate(table.T)}
    else:
        columns = {"X": pa.FixedSizeListArray.from_arrays(table.ravel(), width)}
    if labels is not None:
        if labels.size != len(points) or (labels.dtype.kind == "f" and (labels % 1 > 0).any()):
            raise InputError(f"{path} needs one whole number or name for each row as its labels.")
        columns["label"] = pa.array(labels.ravel().tolist())
    return Sheet(path, pa.table(columns), np.arange(len(points)))


def _unpack(path: Path, archive: np.lib.npyio.NpzFile) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the points and any labels of an .npz archive, and close it."""
    with archive:
        if archive.zip and sum(each.file_size for each in archive.zip.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES // 2**30} GB.")
        labels = [name for name in archive if name.lower() == "y" or re.fullmatch(LABELS, name)]
        others = [name for name in archive if name not in labels]
        points = [name for name in others if name.lower() in ("x", "data")] or others
        if len(points) != 1:
            raise InputError(f"{path} holds {', '.join(archive)}. Name points X, and any labels y.")
        return archive[points[0]], archive[labels[0]] if labels else None
