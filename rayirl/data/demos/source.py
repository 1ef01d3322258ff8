"""The `demos` setting of an experiment: finding its files, and choosing their reader."""

import glob
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from rayirl.data.demos import other_tools
from rayirl.data.demos.columns import ActionsSetting, Columns, Names
from rayirl.data.demos.demonstrations import Demonstrations, check_size
from rayirl.data.demos.logs import read_logs
from rayirl.data.demos.table_files import read_csv, read_parquet
from rayirl.data.sheets.files import magic_bytes, matches, natural_sort_key, reading
from rayirl.data.sheets.sheet import Sheet
from rayirl.errors import InputError
from rayirl.io.fs import local, parse_path
from rayirl.utils.settings import Count, Settings

PARQUET, CSV = (".parquet", ".pq"), (".csv", ".tsv")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")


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

    @classmethod
    def of(cls, given: object) -> Self:
        """Parse a mapping of these settings, or else one or more paths."""
        return cls.parse(given if isinstance(given, Mapping) else {"path": given})

    def read(self, folder: Path = Path()) -> Demonstrations:
        """Read the demonstrations. Relative paths start at `folder`, and URIs are downloaded."""
        with ExitStack() as stack:
            paths = []
            for pattern in self.path:
                if "://" not in pattern:
                    paths += matches(pattern, folder)
                elif (copy := stack.enter_context(local(parse_path(pattern)))).exists():
                    paths.append(copy)
                else:
                    raise InputError(f"there is no {pattern}.")
            with reading(paths[0]):
                demos = self._read(list(dict.fromkeys(paths)))
        if self.time_limit:
            notes = demos.notes_on_length(self.time_limit)
            demos = demos.with_time_limit(self.time_limit).with_notes(*notes)
        return demos.first(self.episodes) if self.episodes else demos

    def _read(self, paths: list[Path]) -> Demonstrations:
        """Read one data set of another tool, or else all the tables at `paths` as one log."""
        for path in paths:
            if reader := _reader_of_other_tool(path):
                if len(paths) > 1 or self.columns.model_fields_set or self.actions:
                    raise InputError(
                        f"{path} is a whole data set, so give it alone and without columns or "
                        "actions. To join several, first turn each into a table with `rayirl demos "
                        "convert`."
                    )
                return reader(path)
        files = [file for path in paths for file in _tables_in(path)]
        source = ", ".join(self.path) if len(paths) > 1 else paths[0]
        check_size(source, size=sum(file.stat().st_size for file in files))
        demos = read_logs(self._sheets(files), self.columns, self.actions, source)
        if unread := {file for path in paths for file in _inside(path, CSV)} - set(files):
            return demos.with_notes(
                f"A folder's Parquet files come first, so {min(unread)} and other CSV are unread."
            )
        return demos

    def _sheets(self, files: list[Path]) -> Iterator[Sheet]:
        """Yield each file as a sheet, and refuse pickles and unknown formats."""
        for file in files:
            with reading(file):
                start = magic_bytes(file)
                if start[:1] == b"\x80" or file.suffix.lower() in PICKLES:
                    raise InputError(f"{file} {other_tools.PICKLED}")
                if start == b"PAR1" or file.suffix.lower() in PARQUET:
                    sheet = read_parquet(file)
                elif file.suffix.lower() in (*CSV, ".txt"):
                    sheet = replace(read_csv(file, self.columns.includes), decimal=self.decimal)
                else:
                    raise InputError(
                        f"{file} is not a format of demonstrations. Save it as .csv or .parquet, "
                        "or give the folder of a Minari, imitation or RLlib data set."
                    )
            yield sheet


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
        return None if magic_bytes(path)[:1] == b"\x80" else other_tools.read_imitation_npz
    return None


def _tables_in(path: Path) -> list[Path]:
    """Return a file itself, or a folder's Parquet files, or else its CSV files.

    Failing both, a folder's pickles are returned, so that they are refused with the reason.
    """
    if not path.is_dir():
        return [path]
    for suffixes in (PARQUET, CSV, PICKLES):
        if files := _inside(path, suffixes):
            return files
    raise InputError(f"{path} holds no episodes: it has no Parquet or CSV files.")


def _inside(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files below `folder` that have one of the `suffixes`, in natural order.

    Hidden folders are skipped, since tools such as Jupyter keep copies there.
    """
    found = (folder / name for name in glob.iglob("**/[!._]*", root_dir=folder, recursive=True))
    files = [each for each in found if each.suffix.lower() in suffixes and each.is_file()]
    return sorted(files, key=natural_sort_key)
