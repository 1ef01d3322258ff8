"""Keeping secret values of `runtime.env_vars` out of records and logs, and restoring them."""

import mmap
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from rayirl.errors import InputError, redact
from rayirl.service.experiments.runtime import Runtime
from rayirl.service.experiments.source import Source
from rayirl.utils.settings import Settings

MIN_SECRET_LENGTH = 6
"""Shorter values are not masked, since they would match ordinary words of a log."""
_FLAG = re.compile("|0|1|true|false|yes|no|on|off", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d{1,10}|\d{0,10}\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SECRET_NAME = re.compile(
    "secret|pass|pwd|credential|auth|licen[cs]e|(token|key|pin|otp|code)(_|$)", re.IGNORECASE
)
_WELL_KNOWN = re.compile(
    r"PATH|PYTHONPATH|(DY)?LD_LIBRARY_PATH|LD_PRELOAD|TMPDIR|TZ|LANG|LC_[A-Z]+|DISPLAY|MPLBACKEND"
    r"|MUJOCO_GL|PYOPENGL_PLATFORM|SDL_(VIDEO|AUDIO)DRIVER|PYTHONWARNINGS|PYTHONIOENCODING"
    r"|CUDA_VISIBLE_DEVICES|CUDA_HOME|CUBLAS_WORKSPACE_CONFIG|PYTORCH_(CUDA_)?ALLOC_CONF"
    r"|NCCL_DEBUG|(NCCL|GLOO)_SOCKET_IFNAME|JAX_PLATFORMS|XLA_FLAGS|NUMBA_CACHE_DIR"
    r"|AWS_(DEFAULT_)?REGION|LOG_?LEVEL"
)


def is_harmless(name: str, value: Any) -> bool:
    """Return whether a value may be recorded: a flag, a plain number, or a well-known setting.

    A number counts as secret if the variable's name suggests a PIN, a key or a password.
    """
    text = str(value)
    if _WELL_KNOWN.fullmatch(name):
        return redact(text) == text
    is_setting = _NUMBER.fullmatch(text) and not _SECRET_NAME.search(name)
    return bool(_FLAG.fullmatch(text) or is_setting)


def without_secrets(runtime: Runtime) -> Runtime:
    """Return `runtime` with the value of every secret variable left blank."""
    kept = {name: x if is_harmless(name, x) else None for name, x in runtime.env_vars.items()}
    return runtime.model_copy(update={"env_vars": kept})


class Withheld(Settings):
    """The variables that a sweep ran with, and whose values it does not record."""

    names: list[str] = []
    file: str | None = None
    """The experiment file."""
    in_file: list[str] = []
    """The names whose values were written in that file."""

    @classmethod
    def of(cls, runtime: Runtime, file: Path | None) -> Self:
        """List the variables of `runtime` that are set, and that the record will leave blank."""
        recorded = without_secrets(runtime).env_vars
        written = _values_in(file)
        withheld = {name: x for name, x in runtime.variables().items() if recorded[name] is None}
        in_file = [name for name, value in withheld.items() if written.get(name) == value]
        return cls(names=list(withheld), file=str(file) if in_file else None, in_file=in_file)

    def restored(self, runtime: Runtime) -> tuple[Runtime, list[str]]:
        """Return `runtime` with the secret values from the experiment file, and a note on that.

        The other values come from the environment. Raises an InputError for any that is not set.
        """
        written = _values_in(self.file)
        found = {name: written[name] for name in self.in_file if name in written}
        if missing := [name for name in self.names if name not in found | dict(os.environ)]:
            was_in_file = any(name in self.in_file for name in missing)
            also = f", or in runtime.env_vars of {self.file}" if was_in_file else ""
            raise InputError(
                f"the sweep ran with {', '.join(missing)}, and records no secret values. Set "
                f"{'each' if missing[1:] else 'it'} in your environment{also}."
            )
        notes = [f"{', '.join(found)}: as {self.file} has them now."] if found else []
        return runtime.model_copy(update={"env_vars": runtime.env_vars | found}), notes


def _values_in(file: str | Path | None) -> dict[str, str]:
    """Return the values of an experiment file's variables, or none if it cannot be read."""
    with suppress(InputError):
        if file:
            given = Runtime.parse(Source.of(file).data.get("runtime") or {}).env_vars
            return {name: str(value) for name, value in given.items() if value is not None}
    return {}


def secret_values(names: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    """Return the values of the named variables that must be masked in output, longest first."""
    values = (variables[n] for n in names if n in variables and not is_harmless(n, variables[n]))
    return sorted((x for x in values if len(x) >= MIN_SECRET_LENGTH), key=len, reverse=True)


def mask(text: str, secrets: Sequence[str]) -> str:
    """Return `text` with each secret replaced by asterisks."""
    for secret in secrets:
        text = text.replace(secret, "*" * len(secret))
    return text


def mask_in_file(path: Path, secrets: Sequence[str]) -> None:
    """Overwrite the secrets in a file in place, since the trial keeps appending to it."""
    with (
        suppress(FileNotFoundError, ValueError),  # An empty file cannot be mapped.
        path.open("r+b") as file,
        mmap.mmap(file.fileno(), 0) as content,
    ):
        for secret in map(os.fsencode, secrets):
            end = 0
            while (start := content.find(secret, end)) >= 0:
                end = start + len(secret)
                content[start:end] = b"*" * len(secret)
