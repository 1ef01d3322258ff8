"""The short names that installed packages give to their algorithms.

A sweep records the `module:Class` behind such a name, so it can be read without the package.
"""

import re
from collections.abc import Iterable
from importlib.metadata import entry_points

from rayirl.core.catalogue import ALGORITHMS, ENTRY_POINT_GROUP, PLUG_IN_NAME
from rayirl.errors import InputError, suggest


def installed() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names - ALGORITHMS.keys())


def resolve(names: Iterable[str]) -> dict[str, str]:
    """Map each algorithm's name in the catalogue to the name that the experiment gives it."""
    given: dict[str, str] = {}
    for name in names:
        full = name if name in ALGORITHMS or ":" in name else _class_of(name)
        if given.setdefault(full, name) != name:
            message = f"{given[full]} and {name} are one class. Name it once, and use a grid."
            raise InputError(message, ("algorithm",))
    return given


def _class_of(name: str) -> str:
    entries = entry_points(group=ENTRY_POINT_GROUP, name=name)
    found = sorted({f"{each.module}:{each.attr}" for each in entries})
    if not found:
        hint = suggest(name, [*ALGORITHMS, *installed()])
        message = f"unknown algorithm '{name}'. {hint} For one of your own, write module:Class."
    elif len(found) > 1:
        message = f"several packages install '{name}'. Write one of {', '.join(found)}."
    elif found[0].endswith(":None") or not re.fullmatch(PLUG_IN_NAME, found[0]):
        message = f"the entry point '{name}' must name a class, as module:Class."
    else:
        return found[0]
    raise InputError(message, ("algorithm",))
