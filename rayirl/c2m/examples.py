"""The user's labelled files, and the training sets that are subsampled from them."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rayirl.c2m.columns import LABELS, plain_name
from rayirl.c2m.data import ARRAYS, SUFFIXES, Data
from rayirl.c2m.layout import Labelled
from rayirl.c2m.params import C2MParams, are_names, check_size
from rayirl.core.inputs import TrainingData
from rayirl.data.sheets.files import matches, natural_sort_key, reading
from rayirl.errors import InputError

MAX_FILES = 10_000
MIN_ROWS, MAX_ROWS, MAX_GROUPS = 10, 1_000, 20
"""The limits on the size of a subsampled set."""
COLUMNS_FILE = "rayirl-columns.json"
"""Names the columns of the .npz files in a folder that `write` made."""


class LabelledFiles(NamedTuple):
    sets: list[Labelled]
    columns: list[str]
    """The names of the columns, if all files have the same and they are not mere numbers."""
    notes: list[str]


def training_data(
    paths: str | Sequence[str], params: C2MParams, env: None, folder: Path
) -> TrainingData:
    """Read an experiment's `train_data`, to be copied into its sweep."""
    paths = [paths] if isinstance(paths, str) else paths
    sets, columns, notes = read(paths, params.label_column, folder)
    arrays = {f"{n}.{i}": array for n, each in enumerate(sets) for i, array in enumerate(each)}
    return TrainingData(sets, arrays, "sets-{}", partial(write, sets, columns), notes)


def read(paths: Sequence[str], label: str | None, folder: Path) -> LabelledFiles:
    """Read labelled files, folders or globs.

    Outputs of `rayirl c2m` (NAME-clusters) are skipped unless there are no others. A file with the
    same columns as the first one is read in that file's column order.
    """
    found = [match for path in paths for match in matches(path, folder)]
    files = [file for match in found for file in _tables_in(match)]
    files = [file for file in files if not file.stem.endswith("-clusters")] or files
    if len(files) > MAX_FILES:
        raise InputError(f"these are {len(files):,} files, and the limit is {MAX_FILES:,}.")
    sets, cells, is_named = [], 0, True
    left_out: dict[str, str] = {}
    order: list[str] = []
    for file in files:
        data = Data.read(file)
        labels = _label_column(data, label)
        names, others = data.choose([labels])
        order = order or names
        table = data.numbers(order if sorted(names) == sorted(order) else names)
        is_named &= sorted(names) == sorted(order) and table.shape[1] == len(order)
        sets.append(Labelled(table, data.labels(labels)))
        if len(np.unique(table, axis=0)) < MIN_ROWS:
            raise InputError(f"{file} has fewer than {MIN_ROWS} distinct rows to learn from.")
        if sets[-1].labels.max() + 1 == len(table):
            raise InputError(f"{file}: no two rows share a label in column '{labels}'.")
        check_size("train_data", cells := cells + table.size // 100, 100)  # As 100 columns.
        left_out |= {name: why for name, why in others.items() if name != labels}
    listed = ", ".join(f"'{name}' ({why})" for name, why in left_out.items())
    columns = order if is_named and are_names(order) else []
    if len(found) == 1 and (saved := found[0] / COLUMNS_FILE).is_file():
        with reading(saved):
            columns = list(json.loads(saved.read_text()))
    notes = [f"Columns left out of train_data: {listed}."] if listed else []
    return LabelledFiles(sets, columns, notes)


def write(sets: Sequence[Labelled], columns: list[str], folder: Path) -> None:
    """Save each set as an .npz file in a new folder, from which `read` can read it back."""
    folder.mkdir(parents=True)
    (folder / COLUMNS_FILE).write_text(json.dumps(columns))
    for number, (table, labels) in enumerate(sets):
        np.savez_compressed(folder / f"{number}.npz", X=table, y=labels)


def subsample(sets: Sequence[Labelled], rng: Generator) -> Labelled:
    """Return random rows of a random set, half of the time from only some of its groups."""
    table, labels = sets[rng.choice(len(sets))]
    groups, rows = rng.permutation(np.unique(labels)), rng.permutation(len(table))
    if len(groups) > 2 and (len(groups) > MAX_GROUPS or rng.random() < 0.5):
        kept = groups[: rng.integers(2, min(len(groups), MAX_GROUPS) + 1)]
        some = rows[np.isin(labels[rows], kept)]
        rows = some if len(some) >= MIN_ROWS else rows
    rows = rows[: max(int(min(len(rows), MAX_ROWS) * rng.uniform(0.6, 1)), MIN_ROWS)]
    return Labelled(table[rows], labels[rows])


def _tables_in(path: Path) -> list[Path]:
    """Return the tables in a folder in natural order, or a file itself."""
    if not path.is_dir():
        return [path]
    inside = sorted(path.glob("[!._]*"), key=natural_sort_key)
    tables = set(SUFFIXES) - {".txt"}  # In a folder, that is more likely a note.
    if not (files := [each for each in inside if each.suffix.lower() in tables]):
        raise InputError(f"{path} holds no .csv, .parquet or .npz files.")
    return files


def _label_column(data: Data, wanted: str | None) -> str:
    """Return the column of labels: `wanted`, or else the only one with a name like `label`."""
    path = data.sheet.path
    if wanted and path.suffix.lower() not in ARRAYS:
        return data.find(wanted)
    named = [name for name in data.names if re.fullmatch(LABELS, plain_name(data.sheet, name))]
    if len(named) == 1:
        return named[0]
    if path.suffix.lower() in ARRAYS:
        raise InputError(f"{path} has no labels. Save it with numpy.savez(file, X=..., y=...).")
    cause = "several columns that may be its labels" if named else "no column of labels"
    raise InputError(
        f"{path} has {cause} among {', '.join((named or data.names)[:12])}. Call it "
        "'label', or name it in params.label_column."
    )
