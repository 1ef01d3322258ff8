"""The options and the output that commands share."""

import errno
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, TypeVar

from rich.console import Console
from rich.table import Table
from typer import Argument, Exit, Option

from rayirl.cli import tables
from rayirl.core.trial import MAX_EPISODES
from rayirl.errors import InputError, ResultWarning, StorageError
from rayirl.io.fs import StoragePath
from rayirl.service.containment import contained
from rayirl.service.records.record import SweepRecord, home, sweep_folder, sweep_folders
from rayirl.service.records.results import SweepResult
from rayirl.service.streams import redirect_output
from rayirl.utils.interrupts import INTERRUPTED

TRIAL_FAILED, BAD_INPUT = 1, 2
"""Exit statuses."""
_READER_GONE = (errno.EPIPE, errno.EIO)
Result = TypeVar("Result")
Printer = Callable[[dict[str, Any]], None]


def sweep_names() -> list[str]:
    return [folder.name for folder in sweep_folders(home())]


File = Annotated[Path, Argument(help="An experiment file (YAML).", metavar="FILE")]
Sweep = Annotated[
    str, Argument(help="Its name, folder or URI.", metavar="SWEEP", autocompletion=sweep_names)
]
_MODEL_HELP = "A model folder, a sweep, SWEEP/TRIAL or runs:/ID; MODEL#ID is one policy."
Model = Annotated[str, Argument(help=_MODEL_HELP, metavar="MODEL", autocompletion=sweep_names)]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key: params.lr=1e-3.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a sweep of the same name.")]
Detach = Annotated[bool, Option("--detach", help="Return once the cluster has passed its checks.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
Episodes = Annotated[int, Option(min=1, max=MAX_EPISODES)]
Seed = Annotated[int, Option(min=0)]
OtherEnv = Annotated[str | None, Option(help="Play this env, with none of the stored settings.")]
EnvOverrides = Annotated[
    list[str] | None, Option("--set", metavar="env_config.KEY=VALUE", help="Change the env.")
]
Trust = Annotated[bool, Option("--trust", help="Import any class that the model is built on.")]
MaxSteps = Annotated[int | None, Option(min=1, help="Truncate episodes at this length.")]


def working() -> AbstractContextManager[None]:
    """Send stdout to stderr for the block, so that nothing but results reaches stdout."""
    return redirect_output(stdout=sys.stderr)


def with_env(work: Callable[[], Result]) -> Result:
    """Call `work`, which runs the user's env, and report a crash or exit of it as an error."""
    with working():
        return contained(work)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Print each of our own warnings once, as a plain note, and any other as Python does."""
    default = warnings.showwarning
    shown = set()

    def show_warning(message: Any, category: type[Warning], *where: Any, **options: Any) -> None:
        if not issubclass(category, ResultWarning):
            default(message, category, *where, **options)
        elif str(message) not in shown:
            shown.add(str(message))
            tables.say(f"Note: {message}")

    with warnings.catch_warnings(action="always", category=ResultWarning):
        warnings.showwarning = show_warning
        yield


def show(result: dict[str, Any] | Table) -> None:
    """Print a result on stdout: a dict as JSON, or a table, whose text is never read as markup."""
    if isinstance(result, dict):
        # JSON has no infinity, which an env_config may hold.
        print(json.dumps(json.loads(json.dumps(result), parse_constant=str), indent=2))
    else:
        width = None if sys.stdout.isatty() else 1_000
        Console(markup=False, emoji=False, highlight=False, width=width).print(result)


def conclude(work: Callable[[], SweepResult], folder: StoragePath, as_json: Printer | None) -> None:
    """Run a sweep by calling `work`, show its result, and exit with its status.

    `as_json`, if given, prints the result in place of the summary table.
    """
    interrupted = False
    with working():
        try:
            result = work()
        except KeyboardInterrupt:
            if not sweep_folder(folder):
                raise Exit(INTERRUPTED) from None
            result, interrupted = SweepResult.read(SweepRecord(folder)), True
    if as_json:
        as_json(result.to_dict())
    else:
        show(tables.summary(result))
    tables.say(tables.closing_message(result))
    status = "interrupted" if interrupted else result.status
    raise Exit({"failed": TRIAL_FAILED, "interrupted": INTERRUPTED}.get(status, 0))


def check_target(
    option: str, path: Path | None, suffixes: tuple[str, ...], overwrite: bool
) -> None:
    """Refuse an output path with the wrong suffix, or one that exists, unless `overwrite`."""
    if path and (path.suffix.lower() not in suffixes or path.is_dir()):
        raise InputError(f"{option} takes a file that ends in {', '.join(suffixes)}; got '{path}'.")
    if path and path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another {option}, or replace it with --overwrite.")


class _TolerantFile(io.FileIO):
    """A file that drops what it cannot write, and keeps the first error."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.error = self.error or error
            return len(content)


@contextmanager
def tolerating_write_errors() -> Iterator[None]:
    """Let no write to stdout or stderr fail within the block.

    Afterwards, raise a StorageError if stdout failed for any reason but that its reader had gone.
    """
    stdout, stderr = _tolerant(sys.stdout), _tolerant(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            stderr.flush()
            error = stdout.buffer.raw.error
            if error and error.errno not in _READER_GONE:
                raise StorageError(f"cannot write to stdout: {error.strerror}. Send it elsewhere.")


def _tolerant(stream: Any) -> Any:
    """Reopen a stream as a `_TolerantFile`. It is None if it was closed before Python started."""
    raw = (
        _TolerantFile(stream.fileno(), "w", closefd=False)
        if stream
        else _TolerantFile(os.devnull, "w")
    )
    encoding, errors = (stream.encoding, stream.errors) if stream else (None, None)
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, line_buffering=True)
