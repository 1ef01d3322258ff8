"""What is uploaded to a cluster with a sweep: the user's modules, rayirl itself, and `runtime`."""

import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from rayirl.core.trial import Trial
from rayirl.envs.spec import SHIPPED, holds_module
from rayirl.errors import InputError
from rayirl.service.embedded_ray import TUNING
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.experiments.secrets import is_harmless
from rayirl.service.records.record import MANIFEST

MAX_UPLOAD = 100 * 2**20  # What Ray's Jobs API takes in one request.
MAX_FILE = 10 * 2**20
MAX_FILES = 20_000
INSTALL_SECONDS = 1200  # Ray's own limit is 600.
DOLLAR = "A0_RAYIRL_DOLLAR"  # Ray sets variables in the order of their names.
_NOT_SOURCE = ("pyvenv.cfg", "conda-meta", "mlflow.db", MANIFEST)
"""Files that mark their folder as a Python environment, an MLflow store or a sweep."""


@contextmanager
def shipment(
    runtime: Runtime, trials: Sequence[Trial], say: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Yield Ray's `runtime_env`. Its `working_dir` is temporary, and the caller may add to it."""
    excludes = ["__pycache__", ".git", *runtime.excludes]
    for module in map(Path, runtime.py_modules):
        check_upload(module, excludes, module)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as copies:
        for folder in _source_folders(trials):
            for file in _source_files(folder, runtime.excludes, say):
                copy = Path(scratch, file.relative_to(folder))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        Path(scratch, ".shipped").touch()  # Ray refuses an empty folder.
        modules = [_copy(Path(each), Path(copies), excludes) for each in runtime.py_modules]
        runtime_env = {
            "working_dir": scratch,
            "py_modules": [str(Path(__file__).parents[2]), *modules],
            "excludes": ["__pycache__"],
            "env_vars": TUNING | {SHIPPED: "1"} | _variables(runtime, say),
        }
        installing = {"pip": runtime.pip, "config": {"setup_timeout_seconds": INSTALL_SECONDS}}
        yield runtime_env | (installing if runtime.pip else {})


def _variables(runtime: Runtime, say: Callable[[str], None]) -> dict[str, str]:
    """Return the variables to send, with `$` escaped in values taken from the environment.

    Ray expands $NAME in each value and has no escape, so `$` is sent as a variable that holds it.
    """
    variables = runtime.variables()
    for name in [name for name, value in variables.items() if "$" in value]:
        if runtime.env_vars[name] is None:
            variables = {DOLLAR: "$"} | variables
            variables[name] = variables[name].replace("$", f"${{{DOLLAR}}}")
        elif not is_harmless(name, variables[name]):
            say(
                f"Ray expands $NAME in {name} on the cluster. To send it as it is, leave its value "
                "blank in runtime.env_vars, and set it in your environment."
            )
    return variables


def check_upload(root: Path, excludes: Sequence[str], what: object) -> None:
    """Refuse a file or folder that is over Ray's upload limit. `what` names it in the message."""
    if not root.exists():
        raise InputError(f"there is no {root}.", ("runtime", "py_modules"))
    sizes: Counter[str] = Counter()
    for file in filter(Path.is_file, [root, *root.rglob("*")]):
        parts = os.path.relpath(file, root).split(os.sep)
        if not any(_is_excluded(Path(*parts[: n + 1]), excludes) for n in range(len(parts))):
            sizes[parts[0]] += file.stat().st_size
    _check_size(sizes, what)


def _copy(module: Path, folder: Path, excludes: Sequence[str]) -> str:
    """Copy a package into `folder` without its excluded files, and return the path to upload.

    Ray's own `excludes` will not do, since they would also apply to rayirl and to the sweep.
    """
    left_out = [*excludes, ".gitignore"]  # Ray obeys it, and would drop compiled modules.

    def excluded(parent: str, names: list[str]) -> list[str]:
        return [n for n in names if _is_excluded(Path(parent, n).relative_to(module), left_out)]

    if module.is_file():
        return str(module)
    return str(shutil.copytree(module, folder / module.name, ignore=excluded))


def _is_excluded(relative: Path, excludes: Sequence[str]) -> bool:
    names = (relative.name, str(relative))
    return any(fnmatch(name, pattern.strip("/")) for name in names for pattern in excludes)


def _check_size(sizes: Counter[str], what: object) -> None:
    if sizes.total() > MAX_UPLOAD:
        largest = [f"{name} ({size / 2**20:.0f} MB)" for name, size in sizes.most_common(2)]
        raise InputError(
            f"shipping {what} takes over Ray's limit of {MAX_UPLOAD // 2**20} MB, mostly for "
            f"{', '.join(largest)}. List what is not needed in runtime.excludes, or put the files "
            "on the cluster and use `rayirl run --address` from a node."
        )


def _source_folders(trials: Sequence[Trial]) -> list[Path]:
    """Return the folders that hold the modules which the trials name.

    Each module is looked for beside the experiment first, and then in the working directory.
    """
    named = {(t.env.folder, m) for t in trials if t.env and t.env.folder for m in t.modules()}
    found = []
    for folder, module in sorted(named):
        found += [root for root in (Path(folder), Path.cwd()) if holds_module(root, module)][:1]
    return list(dict.fromkeys(found))


def _source_files(folder: Path, excludes: Sequence[str], say: Callable[[str], None]) -> list[Path]:
    """Return the files under `folder` that an env may import or read.

    Hidden and excluded files, Python environments, sweeps and large files are left out.
    """

    def wanted(path: Path) -> bool:
        excluded = _is_excluded(path.relative_to(folder), excludes)
        # On a cluster this folder comes first on the path, where queue.py would break Python.
        shadows = path.parent == folder and path.name.removesuffix(".py") in sys.stdlib_module_names
        foreign = any(os.path.exists(path / mark) for mark in _NOT_SOURCE)
        hidden = path.name.startswith((".", "__pycache__"))
        return not (excluded or hidden or foreign or (shadows and path.suffix == ".py"))

    files, sizes = [], Counter[str]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if wanted(Path(parent, name))]
        for file in (Path(parent, name) for name in names):
            if not (file.is_file() and wanted(file)):
                continue
            if (size := file.stat().st_size) > MAX_FILE:
                say(f"Your modules will not find {file}: it is over {MAX_FILE // 2**20} MB.")
                continue
            files.append(file)
            sizes[file.relative_to(folder).parts[0]] += size
        _check_size(sizes, folder)
        if len(files) > MAX_FILES:
            raise InputError(
                f"{folder} holds over {MAX_FILES:,} files to ship. Move the experiment and its "
                "modules to a folder of their own, or set runtime.excludes."
            )
    return files
