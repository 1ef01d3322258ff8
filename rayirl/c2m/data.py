"""A user's table: the columns that are clustered, and those that are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayirl.c2m.header import NUMERIC, find_header
from rayirl.c2m.limits import MAX_BYTES, check_size
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError, suggest
from rayirl.sheets import files
from rayirl.sheets.sheet import Sheet, is_text

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".npy", ".npz")
LABEL_NAMES = r"(labels?|class|cluster|target|group)"
_ID_NAME = (
    r"(?i:|id|index|idx|row|no\.?|nr\.?|#|unnamed: 0|__index_level_\d__|.*[ _.-]id|id[ _.-].*)"
    r"|.*[a-z](Id|ID)"
)
_COUNTED_FROM = 8


@dataclass(frozen=True)
class Data:
    sheet: Sheet
    is_array: bool = False
    """Its columns are numbers, with no ids among them."""

    @classmethod
    def read(cls, path: Path, header_row: int | None = None) -> Self:
        if not path.is_file():
            raise InputError(f"there is no file {path}.")
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise InputError(
                f"{path} is not a table that rayirl reads. Save it as .csv, .parquet or .npy."
            )
        with files.reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**30} GB.")
            if suffix in (".npy", ".npz"):
                return cls(_read_arrays(path), is_array=True)
            if suffix in (".parquet", ".pq"):
                sheet = files.read_parquet(
                    path, lambda n, values, _: check_size(path, n, values // (n or 1))
                )
            else:
                with path.open("rb") as file:
                    check_size(path, sum(1 for line in file if line.strip()) - 1, 1)
                sheet = files.read_csv(path, partial(find_header, path, header_row))
        names: list[str] = []
        for name in map(str.strip, sheet.table.column_names):
            names.append(unused(name, names))
        return cls(replace(sheet, table=sheet.table.rename_columns(names)))

    @property
    def names(self) -> list[str]:
        return list(self.sheet.table.column_names)

    def find(self, wanted: str) -> str:
        found = [name for name in self.names if name.lower() == wanted.strip().lower()]
        if not found:
            hint = suggest(wanted, self.names)
            raise InputError(f"{self.sheet.path} has no column '{wanted}'. {hint}")
        return wanted if wanted in found else found[0]

    def choose(self, ignored: Sequence[str] = ()) -> tuple[list[str], dict[str, str]]:
        """The columns to cluster, and why each of the others is left out."""
        reasons = {name: self._reason_against(name) for name in self.names}
        reasons |= dict.fromkeys(map(self.find, ignored), "asked")
        left_out = {name: reason for name, reason in reasons.items() if reason}
        return [name for name in self.names if name not in left_out], left_out

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        sheet = self.sheet
        if len(sheet.rows) < 2:
            had = "only one row" if len(sheet.rows) else "no rows"
            raise InputError(f"{sheet.path} has {had} of data. Clustering takes two or more.")
        if not names:
            raise InputError(
                f"{sheet.path} has no column of numbers to cluster: it has "
                f"{', '.join(self.names[:10])}. Use --columns, or encode text as numbers."
            )
        return np.hstack([self._numbers(name) for name in names])

    def labels(self, name: str) -> np.ndarray:
        """Numbered from 0."""
        with files.reading(self.sheet.path):
            text = pc.utf8_trim_whitespace(self.sheet.table[name].cast(pa.string()).fill_null(""))
        cells = np.array(text.to_pylist())
        if (empty := np.isin(cells, ["", "nan"])).any():
            raise self._at(
                name, empty.argmax(), "the label is missing. Fill it in, or remove the row."
            )
        return np.unique(cells, return_inverse=True)[1]

    def _numbers(self, name: str) -> np.ndarray:
        try:
            values = self.sheet.numbers(name).reshape(len(self.sheet.rows), -1).astype(float)
        except BadRow as error:
            raise self._at(name, error.row, error.message) from None
        if not (fine := np.abs(values) < 1e150).all():
            row, entry = np.argwhere(~fine)[0]
            fault = "missing" if np.isnan(values[row, entry]) else "infinite or too large"
            where = f"{name}[{entry}]" if values.shape[1] > 1 else name
            raise self._at(
                where, row, f"the value is {fault}. Fill it in, or leave out the row or the column."
            )
        return values

    def _at(self, name: str, row: int | np.integer, message: str) -> InputError:
        return InputError(
            f"{self.sheet.path}, row {self.sheet.rows[row]}, column '{name}': {message}"
        )

    def _reason_against(self, name: str) -> str | None:
        column = self.sheet.table[name]
        if self.is_array:
            return None if name == "X" else "labels"
        if is_text(column):
            filled = column.filter(
                pc.match_substring_regex(column, r"(?i)^\s*(na|n/a|nan|null|)\s*$")
                .fill_null(True)
                .to_numpy()
                == 0
            )
            numeric = pc.mean(
                pc.match_substring_regex(filled, rf"{NUMERIC}|^\s*\[[-\d\s.]")
            ).as_py()
            if (numeric or 0) < 0.5:
                return "empty" if numeric is None else "text"
        elif not _holds_numbers(column.type):
            return "not numbers"
        if re.fullmatch(_ID_NAME, name) or self._counts_rows(name):
            return "an id"
        return "labels" if re.fullmatch(LABEL_NAMES, name, re.IGNORECASE) else None

    def _counts_rows(self, name: str) -> bool:
        try:
            values = self.sheet.numbers(name)
        except BadRow:
            return False
        if values.ndim > 1 or len(values) < _COUNTED_FROM or len(self.names) < 2:
            return False
        return bool(values.dtype.kind in "iu" and (np.diff(np.sort(values)) == 1).all())


def unused(name: str, taken: Sequence[str]) -> str:
    options = (f"{name}_{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    return next(each for each in options if each not in taken)


def _holds_numbers(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return _holds_numbers(kind.value_type)
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _read_arrays(path: Path) -> Sheet:
    """A lone array, or those named X and y, as the columns `X` and `label`."""
    if files.start_of(path)[:1] == b"\x80":
        raise InputError(f"{path} is a pickle, which could run code. Save it with numpy.save.")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        points, labels = (
            (loaded, None) if isinstance(loaded, np.ndarray) else _members(path, loaded)
        )
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError(f"{path} holds Python objects. Save an array of numbers.") from None
    if points.dtype.kind not in "biuf" or not points.ndim or not points[:1].size:
        raise InputError(
            f"{path} holds {points.dtype} of shape {points.shape}, not rows of numbers."
        )
    check_size(path, len(points), points[0].size)
    columns = {"X": pa.FixedSizeListArray.from_arrays(points.astype(float).ravel(), points[0].size)}
    if labels is not None:
        if labels.size != len(points):
            raise InputError(f"{path} has {len(points):,} rows and {labels.size:,} labels.")
        columns["label"] = pa.array(labels.ravel().tolist())
    return Sheet(path, pa.table(columns), np.arange(len(points)))


def _members(path: Path, archive: Any) -> tuple[np.ndarray, np.ndarray | None]:
    with archive:
        if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES // 2**30} GB.")
        labels = [name for name in archive if re.fullmatch(f"y|{LABEL_NAMES}", name.lower())]
        others = [name for name in archive if name not in labels]
        points = [name for name in others if name.lower() in ("x", "data")] or others
        if len(points) != 1:
            raise InputError(
                f"{path} holds {', '.join(archive)}. Name the points X, and any labels y."
            )
        return archive[points[0]], archive[labels[0]] if labels else None
