"""A user's table: the columns that are clustered, and those that are left out."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.compute as pc

from rayirl.c2m.arrays import read_arrays
from rayirl.c2m.header import MISSING, find_header
from rayirl.c2m.limits import MAX_BYTES, check_size
from rayirl.c2m.roles import plain_name, reason_against
from rayirl.data.sheets import files
from rayirl.data.sheets.sheet import Sheet
from rayirl.envs.encoding import BadRow
from rayirl.errors import InputError, suggest

ARRAYS, PARQUET = (".npy", ".npz"), (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET, *ARRAYS)


@dataclass(frozen=True)
class Data:
    sheet: Sheet

    @classmethod
    def read(cls, path: Path, header_row: int | None = None) -> Self:
        if not path.is_file():
            raise InputError(f"there is no file {path}.")
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise InputError(f"{path} is no table that rayirl reads. Save it as .csv or .parquet.")

        def check(rows: int, values: int, metadata: object) -> None:
            check_size(path, rows, values // (rows or 1))

        with files.reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**30} GB.")
            if suffix in ARRAYS:
                return cls(read_arrays(path))
            sheet = files.read_parquet(path, check) if suffix in PARQUET else _csv(path, header_row)
            names: dict[str, None] = {}
            for name in sheet.table.column_names:
                names[unused(name.strip(), names)] = None
        table = sheet.table.rename_columns(list(names))
        return cls(replace(sheet, table=table.replace_schema_metadata(sheet.table.schema.metadata)))

    @property
    def names(self) -> list[str]:
        return list(self.sheet.table.column_names)

    def find(self, wanted: str) -> str:
        found = [name for name in self.names if name.lower() == wanted.strip().lower()]
        found += [n for n in self.names if plain_name(self.sheet, n).lower() == wanted.lower()]
        if not found:
            hint = suggest(wanted, self.names)
            raise InputError(f"{self.sheet.path} has no column '{wanted}'. {hint}")
        return wanted if wanted in found else found[0]

    def choose(
        self, ignored: Sequence[str] = (), only: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """The columns to cluster, and why each of the others is left out."""
        left_out = dict.fromkeys(map(self.find, ignored), "asked")
        names = [n for n in dict.fromkeys(map(self.find, only)) or self.names if n not in left_out]
        with files.reading(self.sheet.path):
            left_out |= {
                n: why for n in names if not only and (why := reason_against(self.sheet, n))
            }
        return [name for name in names if name not in left_out], left_out

    def numbers(self, names: Sequence[str]) -> np.ndarray:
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

    def labels(self, name: str) -> np.ndarray:
        """Numbered from 0."""
        with files.reading(self.sheet.path):
            text = self.sheet.text(name)
        if (row := pc.index(pc.match_substring_regex(text, MISSING), True).as_py()) >= 0:
            raise self._at(name, row, "the label is missing. Fill it in, or remove the row.")
        cells = pc.replace_substring_regex(text, r"^(-?\d+)[.,]0+$", r"\1").to_pylist()
        return np.unique(cells, return_inverse=True)[1]

    def _numbers(self, sheet: Sheet, name: str) -> np.ndarray:
        try:
            values = sheet.numbers(name).reshape(len(sheet.rows), -1).astype(float)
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


def unused(name: str, taken: Container[str]) -> str:
    options = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(each for each in options if each not in taken)


def _csv(path: Path, header_row: int | None) -> Sheet:
    try:  # Strictly, since its text is written back.
        with path.open(encoding="utf-8") as file:
            check_size(path, sum(1 for line in file if line.strip()) - 1, 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} {files.NOT_UTF8}") from None
    sheet = files.read_csv(path, partial(find_header, path, header_row))
    check_size(path, *sheet.table.shape)
    files.refuse_totals(sheet)
    return sheet
