"""The `runtime` of an experiment: what a cluster needs besides the modules beside the file."""

import os
from pathlib import Path
from typing import Self

from rayirl.errors import InputError
from rayirl.utils.settings import Settings


class Runtime(Settings):
    pip: list[str] = []
    """Requirements to install on each node of a cluster."""
    py_modules: list[str] = []
    """Packages or modules elsewhere on this machine."""
    env_vars: dict[str, str | int | None] = {}
    """Environment variables. One with no value is read from the command's environment."""
    excludes: list[str] = []
    """Patterns of files beside the experiment that need not be shipped."""

    def with_absolute_paths(self, folder: Path) -> Self:
        """Return a copy whose `py_modules` are absolute. Relative paths start at `folder`."""
        paths = [os.path.abspath(folder / os.path.expanduser(each)) for each in self.py_modules]
        for path in paths:
            if not os.path.exists(path):
                raise InputError(f"there is no {path}.", ("runtime", "py_modules"))
        return self.model_copy(update={"py_modules": paths})

    def search_path(self) -> list[str]:
        """Return the folders from which `py_modules` are imported."""
        return [os.path.dirname(each) for each in self.py_modules]

    def variables(self) -> dict[str, str]:
        """Return `env_vars` as text, with blank values read from the environment or left out."""
        values = {k: os.environ.get(k) if v is None else v for k, v in self.env_vars.items()}
        return {name: str(value) for name, value in values.items() if value is not None}

    def notes(self) -> list[str]:
        """Return a note on any blank variables that the environment does not set either."""
        unset = ", ".join(name for name in self.env_vars if name not in self.variables())
        return [f"runtime.env_vars names {unset}, with no value here."] if unset else []
