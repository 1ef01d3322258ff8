"""The options and the output that commands share."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Exit, Option

from rayirl.cli import tables
from rayirl.core.trial import MAX_EPISODES
from rayirl.errors import InputError, ResultWarning
from rayirl.io.fs import StoragePath
from rayirl.service.containment import contained
from rayirl.service.records.record import SweepRecord, home, sweep_folder, sweep_folders
from rayirl.service.records.results import SweepResult
from rayirl.service.streams import sending
from rayirl.utils.interrupts import INTERRUPTED

TRIAL_FAILED, BAD_INPUT = 1, 2
Result = TypeVar("Result")


def sweep_names() -> list[str]:
    return [folder.name for folder in sweep_folders(home())]


File = Annotated[Path, Argument(help="An experiment file (YAML).", metavar="FILE")]
Sweep = Annotated[
    str,
    Argument(help="A sweep's name, folder or URI.", metavar="SWEEP", autocompletion=sweep_names),
]
Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A model folder, a sweep, SWEEP/TRIAL or runs:/ID; MODEL#ID is one policy.",
        autocompletion=sweep_names,
    ),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key, such as params.lr=1e-3."),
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
MaxSteps = Annotated[int | None, Option(min=1, help="Cut episodes at this length.")]


def working() -> AbstractContextManager[None]:
    """Stdout is for results, whatever a user's env or a library prints."""
    return sending(stdout=sys.stderr)


def with_env(work: Callable[[], Result]) -> Result:
    """Call `work`, which runs the user's env, so that no crash or exit of it goes unexplained."""
    with working():
        return contained(work)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Print each of our own warnings once, as a plain note, and any other as Python does."""
    usual, shown = warnings.showwarning, set()

    def show_warning(message: Any, category: type[Warning], *where: Any, **options: Any) -> None:
        if not issubclass(category, ResultWarning):
            usual(message, category, *where, **options)
        elif str(message) not in shown:
            shown.add(str(message))
            tables.say(f"Note: {message}")

    with warnings.catch_warnings(action="always", category=ResultWarning):
        warnings.showwarning = show_warning
        yield


def show(result: Any) -> None:
    if isinstance(result, dict):
        # JSON has no infinity, which an env_config may hold.
        print(json.dumps(json.loads(json.dumps(result), parse_constant=str), indent=2))
    else:
        tables.show(result)


def conclude(
    work: Callable[[], SweepResult],
    folder: StoragePath,
    as_json: Callable[[dict[str, Any]], None] | None,
) -> None:
    """Drive a sweep, show what it came to, and exit with its status."""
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
    tables.say(tables.closing_words(result))
    status = "interrupted" if interrupted else result.status
    raise Exit({"failed": TRIAL_FAILED, "interrupted": INTERRUPTED}.get(status, 0))


def check_target(
    option: str, path: Path | None, suffixes: tuple[str, ...], overwrite: bool
) -> None:
    if path and (path.suffix.lower() not in suffixes or path.is_dir()):
        raise InputError(f"{option} takes a file that ends in {', '.join(suffixes)}; got '{path}'.")
    if path and path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another {option}, or replace it with --overwrite.")
