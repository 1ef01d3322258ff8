"""The user's labelled files, and the sets that training draws from them."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from rayirl.c2m.data import ARRAYS, SUFFIXES, Data
from rayirl.c2m.limits import check_size
from rayirl.c2m.params import C2MParams
from rayirl.c2m.roles import LABELS, plain_name
from rayirl.c2m.shapes import Labelled
from rayirl.core.inputs import TrainingData
from rayirl.data.sheets.files import matches, natural_order
from rayirl.errors import InputError

MAX_FILES, MIN_ROWS, DRAWN_ROWS, DRAWN_GROUPS = 10_000, 10, 1_000, 20


def training_data(
    paths: str | Sequence[str], params: C2MParams, env: None, folder: Path
) -> TrainingData:
    """Read an experiment's `train_data`, to be copied into its sweep."""
    sets, notes = read(paths, params.label_column, folder)
    arrays = {f"{n}.{i}": array for n, each in enumerate(sets) for i, array in enumerate(each)}
    return TrainingData(sets, arrays, "sets-{}", partial(write, sets), notes)


def read(
    paths: str | Sequence[str], label: str | None, folder: Path
) -> tuple[list[Labelled], list[str]]:
    """Also notes on the columns that were left out."""
    found = [
        each
        for path in ([paths] if isinstance(paths, str) else paths)
        for each in matches(path, folder)
    ]
    files = [file for each in found for file in _tables_in(each)]
    files = [file for file in files if not file.stem.endswith("-clusters")] or files  # Our own.
    if len(files) > MAX_FILES:
        raise InputError(f"these are {len(files):,} files, and the limit is {MAX_FILES:,}.")
    sets, left_out, cells = [], dict[str, str](), 0
    order: list[str] = []
    for file in files:
        data = Data.read(file)
        labels = (
            data.find(label) if label and file.suffix.lower() not in ARRAYS else _label_column(data)
        )
        names, others = data.choose([labels])
        order = order or names
        if sorted(names) == sorted(order):
            names = order
        sets.append(Labelled(data.numbers(names), data.labels(labels)))
        if len(np.unique(sets[-1].table, axis=0)) < MIN_ROWS:
            raise InputError(f"{file} has fewer than {MIN_ROWS} distinct rows to learn from.")
        if sets[-1].labels.max() + 1 == len(sets[-1].labels):
            raise InputError(f"{file}: no two rows share a label in column '{labels}'.")
        check_size("train_data", cells := cells + sets[-1].table.size // 100, 100)
        left_out |= {name: why for name, why in others.items() if name != labels}
    listed = ", ".join(f"'{name}' ({why})" for name, why in left_out.items())
    return sets, [f"Columns left out of train_data: {listed}."] if listed else []


def write(sets: Sequence[Labelled], folder: Path) -> None:
    folder.mkdir(parents=True)
    for number, (table, labels) in enumerate(sets):
        np.savez_compressed(folder / f"{number}.npz", X=table, y=labels)


def draw(sets: Sequence[Labelled], rng: Generator) -> Labelled:
    """Some rows of one of them, and often only some of its groups."""
    table, labels = sets[rng.choice(len(sets))]
    groups, rows = rng.permutation(np.unique(labels)), rng.permutation(len(table))
    if len(groups) > 2 and (len(groups) > DRAWN_GROUPS or rng.random() < 0.5):
        kept = groups[: rng.integers(2, min(len(groups), DRAWN_GROUPS) + 1)]
        some = rows[np.isin(labels[rows], kept)]
        rows = some if len(some) >= MIN_ROWS else rows
    rows = rows[: max(int(min(len(rows), DRAWN_ROWS) * rng.uniform(0.6, 1)), MIN_ROWS)]
    return Labelled(table[rows], labels[rows])


def _tables_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = sorted(path.glob("[!._]*"), key=natural_order)
    tables = set(SUFFIXES) - {".txt"}  # In a folder, that is more likely a note.
    if not (files := [each for each in inside if each.suffix.lower() in tables]):
        raise InputError(f"{path} holds no .csv, .parquet or .npz files.")
    return files


def _label_column(data: Data) -> str:
    named = [name for name in data.names if re.fullmatch(LABELS, plain_name(data.sheet, name))]
    if len(named) == 1:
        return named[0]
    if data.sheet.path.suffix.lower() in ARRAYS:
        raise InputError(
            f"{data.sheet.path} has no labels. Save it with numpy.savez(file, X=..., y=...)."
        )
    cause = "several columns that may be its labels" if named else "no column of labels"
    raise InputError(
        f"{data.sheet.path} has {cause} among {', '.join((named or data.names)[:12])}. Call it "
        "'label', or name it in params.label_column."
    )
