"""The `demos` and `dataset` settings: finding their files, and choosing their reader."""

import glob
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal, Self

from rayirl.data.demos import lerobot, other_tools
from rayirl.data.demos.array_files import HDF5, NPZ, read_arrays
from rayirl.data.demos.columns import ActionsSetting, Columns, Names
from rayirl.data.demos.demonstrations import MAX_BYTES, Demonstrations, check_size
from rayirl.data.demos.logs import read_logs
from rayirl.data.demos.pieces import in_pieces
from rayirl.data.demos.table_files import read_csv, read_parquet
from rayirl.data.sheets.files import (
    CSV,
    JSON_LINES,
    format_of,
    magic_bytes,
    matches,
    natural_sort_key,
    read_json_lines,
    reading,
    text_size,
)
from rayirl.data.sheets.sheet import Sheet
from rayirl.errors import InputError
from rayirl.io.fs import StoragePath, children, local, parse_path, using
from rayirl.utils.settings import Count, Settings

PARQUET = (".parquet", ".pq")
TABLES = (PARQUET, CSV, JSON_LINES, NPZ, HDF5)
"""The formats of a folder's files, of which the first that it has is read."""
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
UNREAD = "A folder's {} files come first, so {} and others like it are unread."

Grouping = Callable[[Iterable[Sheet]], Iterable[Iterable[Sheet]]]


class DemoSource(Settings):
    path: Names
    """Files, folders or patterns such as logs/*.csv."""
    columns: Columns = Columns()
    actions: ActionsSetting = None
    """The words of a log's actions, in the env's order; or `discrete` or `continuous`."""
    decimal: Literal[".", ","] | None = None
    """A CSV's decimal mark, where it cannot be inferred from the numbers."""
    episodes: Count | None = None
    """Use only this many episodes, from the start."""
    time_limit: Count | None = None
    """The time limit of the recording, where it differs from the env's."""

    keeps_returns: ClassVar[bool] = True

    @classmethod
    def of(cls, given: object) -> Self:
        """Parse a mapping of these settings, or else one or more paths."""
        return cls.parse(given if isinstance(given, Mapping) else {"path": given})

    def read(self, folder: Path = Path()) -> Demonstrations:
        """Read the demonstrations. Relative paths start at `folder`, and URIs are downloaded."""
        (demos,) = self._read(folder, lambda sheets: [sheets])
        return demos.first(self.episodes) if self.episodes else demos

    def _read(self, folder: Path, grouped: Grouping) -> Iterator[Demonstrations]:
        """Yield one data set of another tool, or else each group of the tables as one log."""
        with ExitStack() as stack:
            paths = []
            for pattern in self.path:
                if "://" in pattern:
                    paths += [stack.enter_context(local(each)) for each in _in_s3(pattern)]
                else:
                    paths += matches(pattern, folder)
            with reading(paths[0]):
                for demos in self._read_paths(list(dict.fromkeys(paths)), grouped):
                    notes = demos.notes_on_length(self.time_limit)
                    limited = demos.with_time_limit(self.time_limit) if self.time_limit else demos
                    yield limited.with_notes(*notes)

    def _read_paths(self, paths: list[Path], grouped: Grouping) -> Iterator[Demonstrations]:
        for path in paths:
            if reader := _reader_of_other_tool(path):
                if len(paths) > 1 or self.columns.model_fields_set or self.actions:
                    raise InputError(
                        f"{path} is a whole data set, so give it alone and without columns or "
                        "actions. To join several, first turn each into a table with `rayirl demos "
                        "convert`."
                    )
                yield reader(path)
                return
        files = [file for path in paths for file in _tables_in(path)]
        source = ", ".join(self.path) if len(paths) > 1 else paths[0]
        check_size(source, size=sum(text_size(file, MAX_BYTES + 1) for file in files))
        folders = [path for path in paths if not lerobot.is_folder(path)]
        unread = {file for path in folders for file in _inside(path, sum(TABLES, ()))} - set(files)
        notes = [UNREAD.format(format_of(files[0]), min(unread))] if unread else []
        for sheets in grouped(map(self._sheet, files)):
            demos = read_logs(sheets, self.columns, self.actions, source, self.keeps_returns)
            yield demos.with_notes(*notes)

    def _sheet(self, file: Path) -> Sheet:
        """Read a file as a sheet, and refuse pickles and unknown formats."""
        with reading(file):
            start, kind = magic_bytes(file), format_of(file)
            if start[:1] == b"\x80" or kind in PICKLES:
                raise InputError(f"{file} {other_tools.PICKLED}")
            if start == b"PAR1" or kind in PARQUET:
                sheet = read_parquet(file)
                return lerobot.with_roles(sheet, self.columns) if lerobot.is_table(sheet) else sheet
            if kind in (*CSV, ".txt"):
                return replace(read_csv(file, self.columns.includes), decimal=self.decimal)
            if kind in JSON_LINES:
                return read_json_lines(file)
            if kind in (*NPZ, *HDF5):
                return read_arrays(file, self.columns)
        raise InputError(
            f"{file} is not a format of demonstrations. Save it as .csv, .parquet, .jsonl, .npz or "
            ".hdf5, or give the folder of a Minari, LeRobot, imitation or RLlib data set."
        )


class DatasetSource(DemoSource):
    """The `dataset` setting. Its logs can be long, so they are read piece by piece."""

    observations: Literal["discrete", "continuous"] | None = None
    """With no env: whether a lone whole-number observation is a state's index, or a quantity."""

    keeps_returns = False

    @property
    def is_remote(self) -> bool:
        return all("://" in pattern for pattern in self.path)

    def pieces(self, folder: Path = Path()) -> Iterator[Demonstrations]:
        """Yield the dataset in order, as pieces of whole episodes."""
        if self.episodes:
            return iter([self.read(folder)])
        return self._read(folder, partial(in_pieces, columns=self.columns))


def read_demos(demos: object) -> Demonstrations:
    """Read demonstrations from a path, or from a mapping as under `demos:` in an experiment."""
    return demos if isinstance(demos, Demonstrations) else DemoSource.of(demos).read()


def _reader_of_other_tool(path: Path) -> Callable[[Path], Demonstrations] | None:
    """Return the reader of a Minari or imitation data set, or None if `path` is neither."""
    if (path / "data" / "metadata.json").is_file():
        return lambda folder: other_tools.read_minari(folder / "data")
    if (path / "metadata.json").is_file() and path.name == "data":
        return other_tools.read_minari
    if (path / "state.json").is_file():
        return other_tools.read_imitation_folder
    if path.is_file() and path.suffix.lower() in (".npz", ".pt", ".pth"):
        is_imitation = magic_bytes(path)[:1] != b"\x80" and other_tools.is_imitation_npz(path)
        return other_tools.read_imitation_npz if is_imitation else None
    return None


def _in_s3(uri: str) -> list[StoragePath]:
    """Return the object or the prefix at `uri`, or those that a * in its last part matches."""
    with using(where := parse_path(uri)):
        if where.exists():
            return [where]
    siblings = children(where.parent) if "*" in where.name else []
    if not (found := [each for each in siblings if fnmatchcase(each.name, where.name)]):
        raise InputError(f"there is no {where}.")
    return sorted(found, key=natural_sort_key)


def _tables_in(path: Path) -> list[Path]:
    """Return a file itself, or a folder's files in the first of the formats that it has.

    Failing all, a folder's pickles are returned, so that they are refused with the reason.
    """
    if not path.is_dir():
        return [path]
    for suffixes in (*TABLES, PICKLES):
        if files := _inside(path / "data" if lerobot.is_folder(path) else path, suffixes):
            return files
    raise InputError(
        f"{path} holds no episodes: it has no Parquet, CSV, JSON Lines, npz or HDF5 files."
    )


def _inside(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files below `folder` that have one of the `suffixes`, in natural order.

    Hidden folders are skipped, since tools such as Jupyter keep copies there.
    """
    found = (folder / name for name in glob.iglob("**/[!._]*", root_dir=folder, recursive=True))
    files = [each for each in found if format_of(each) in suffixes and each.is_file()]
    return sorted(files, key=natural_sort_key)
