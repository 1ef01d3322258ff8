"""Which values of `runtime.env_vars` stay out of the record, and how `resume` gets them again."""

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

SHORTEST_HIDDEN = 6
"""A shorter value would match ordinary words of a log."""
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
    """Whether a value is a flag, a number that is no PIN, or that of a well-known setting."""
    text = str(value)
    if _WELL_KNOWN.fullmatch(name):
        return redact(text) == text
    is_setting = _NUMBER.fullmatch(text) and not _SECRET_NAME.search(name)
    return bool(_FLAG.fullmatch(text) or is_setting)


def without_secrets(runtime: Runtime) -> Runtime:
    kept = {name: x if is_harmless(name, x) else None for name, x in runtime.env_vars.items()}
    return runtime.model_copy(update={"env_vars": kept})


class Withheld(Settings):
    """The variables that a sweep ran with, and whose values it does not record."""

    names: list[str] = []
    file: str | None = None
    """The experiment file."""
    in_file: list[str] = []
    """Those whose values stood in that file."""

    @classmethod
    def of(cls, runtime: Runtime, file: Path | None) -> Self:
        recorded, written = without_secrets(runtime).env_vars, _values_in(file)
        withheld = {name: x for name, x in runtime.variables().items() if recorded[name] is None}
        in_file = [name for name, value in withheld.items() if written.get(name) == value]
        return cls(names=list(withheld), file=str(file) if in_file else None, in_file=in_file)

    def restored(self, runtime: Runtime) -> tuple[Runtime, list[str]]:
        """`runtime` with the values from the file, and a note that says so.

        The other values come from the environment. Raises an InputError for any that it lacks.
        """
        written = _values_in(self.file)
        found = {name: written[name] for name in self.in_file if name in written}
        if lacking := [name for name in self.names if name not in found | dict(os.environ)]:
            also = f", or in runtime.env_vars of {self.file}" * bool({*lacking} & {*self.in_file})
            raise InputError(
                f"the sweep ran with {', '.join(lacking)}, and records no secret values. Set "
                f"{'each' if lacking[1:] else 'it'} in your environment{also}."
            )
        notes = [f"{', '.join(found)}: as {self.file} has them now."] if found else []
        return runtime.model_copy(update={"env_vars": runtime.env_vars | found}), notes


def _values_in(file: str | Path | None) -> dict[str, str]:
    """The values that an experiment file gives its variables; none if it is gone or unreadable."""
    with suppress(InputError):
        if file:
            given = Runtime.parse(Source.of(file).data.get("runtime") or {}).env_vars
            return {name: str(value) for name, value in given.items() if value is not None}
    return {}


def secret_values(names: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    """Those worth hiding in output, longest first."""
    values = (variables[n] for n in names if n in variables and not is_harmless(n, variables[n]))
    return sorted((x for x in values if len(x) >= SHORTEST_HIDDEN), key=len, reverse=True)


def hide(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "*" * len(secret))
    return text


def hide_in_file(path: Path, secrets: Sequence[str]) -> None:
    """Overwrite them in place, since the trial keeps appending to the file."""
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
