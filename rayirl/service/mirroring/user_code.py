"""Finds the source files that a model built on the user's class needs, without importing them."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rayirl.envs.spec import holds_module


def source_files(modules: Iterable[str], folders: Sequence[Path]) -> dict[Path, Path]:
    """Return the .py files of `modules` in `folders`, and of the others there that they import.

    Each file's key is its path relative to its folder. A package is taken whole.
    """
    files: dict[Path, Path] = {}
    wanted, seen = set(modules), {"rayirl", *sys.stdlib_module_names}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        for folder in [each for each in folders if holds_module(each, name)][:1]:
            for file in [*folder.glob(f"{name}.py"), *(folder / name).rglob("*.py")]:
                files[file.relative_to(folder)] = file
                wanted.update(_imported_by(file))
    return files


def _imported_by(file: Path) -> Iterator[str]:
    """Yield the top-level modules of a file's absolute imports."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
