"""Grids and random draws, anywhere inside nested settings."""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from rayirl.errors import InputError, Key, dotted, suggest

LISTS, RANGES = ("grid", "choice"), ("uniform", "loguniform", "randint")

Point = dict[Key, Any]


@dataclass(frozen=True)
class Axis:
    key: Key
    kind: str
    values: list[Any]
    """The options of a grid or a choice, or the two ends of a range."""

    def __post_init__(self) -> None:
        if self.kind in LISTS:
            if not isinstance(self.values, list) or not self.values:
                raise InputError(f"{self.kind} takes a list of at least one value.", self.key)
            if any(find_axes(self.values, self.key)):
                raise InputError(f"a {self.kind} cannot hold another grid or range.", self.key)
            return
        ends = self.values if isinstance(self.values, list) else []
        numbers = all(type(end) in (int, float) and abs(end) < 1e300 for end in ends)
        if len(ends) != 2 or not numbers or ends[0] >= ends[1]:
            raise InputError(f"{self.kind} takes [low, high], with low below high.", self.key)
        if self.kind == "loguniform" and ends[0] <= 0:
            raise InputError("loguniform takes ends above 0.", self.key)
        if self.kind == "randint" and (ends[0] % 1 or ends[1] % 1):
            raise InputError("randint takes whole numbers; high is left out.", self.key)

    @property
    def name(self) -> str:
        return _name(self.key)

    def draw(self, sample: int) -> Any:
        """Depends only on the key and `sample`, so editing the rest of a file changes no draw."""
        # random() is the one method whose stream Python keeps the same in every version.
        return self.at(random.Random(f"{dotted(self.key)} {sample}").random())

    def at(self, share: float) -> Any:
        if self.kind in LISTS:
            return self.values[int(share * len(self.values))]
        low, high = self.values
        if self.kind == "loguniform":
            return math.exp(math.log(low) + share * (math.log(high) - math.log(low)))
        value = low + share * (high - low)
        return math.floor(value) if self.kind == "randint" else value


def find_axes(value: Any, key: Key = ()) -> Iterator[Axis]:
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from find_axes(item, (*key, position))
    elif _is_axis(value, key):
        yield Axis(key, *next(iter(value.items())))
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from find_axes(item, (*key, name))


def _is_axis(value: Any, key: Key) -> bool:
    if not isinstance(value, dict) or len(value) != 1:
        return False
    ((kind, options),) = value.items()
    if key in (("env_config",), ("evaluation", "env_config")):
        # An env may well take an argument named `grid`.
        return (
            kind in LISTS
            and isinstance(options, list)
            and all(isinstance(o, dict) for o in options)
        )
    if kind not in LISTS + RANGES:
        hint = suggest(kind.removesuffix("_search"), LISTS + RANGES, most=0)
        misspelt = hint and isinstance(options, list) and len(key) > 1
        if misspelt or key == ("env",):
            raise InputError(f"unknown kind of search '{kind}'. {hint}", key)
    return kind in LISTS + RANGES


def named(point: Point) -> dict[str, Any]:
    return {_name(key): value for key, value in point.items()}


def _name(key: Key) -> str:
    return dotted(key).removeprefix("params.")


def grid_size(axes: list[Axis]) -> int:
    return math.prod(len(axis.values) for axis in axes if axis.kind == "grid")


def points(axes: list[Axis], samples: int) -> list[Point]:
    """Every grid point with each of `samples` distinct draws, or as many as there are."""
    grids = [axis for axis in axes if axis.kind == "grid"]
    drawn = [axis for axis in axes if axis.kind != "grid"]
    draws: dict[str, Point] = {}
    for sample in range(20 * samples if drawn else 1):
        draw = {axis.key: axis.draw(sample) for axis in drawn}
        draws[json.dumps(list(draw.values()))] = draw
        if len(draws) == samples:
            break
    corners = product(*([(axis.key, value) for value in axis.values] for axis in grids))
    return [dict(corner) | draw for corner in corners for draw in draws.values()]


def extremes(axes: list[Axis]) -> list[Point]:
    """Points that hold every listed option and both ends of every range, to check them all."""
    count = max([2, *(len(axis.values) for axis in axes)])
    shares = [min(max(step / (count - 1), 1e-12), 1 - 1e-12) for step in range(count)]
    return [{axis.key: axis.at(share) for axis in axes} for share in shares] if axes else []


def fill(value: Any, point: Point, key: Key = ()) -> Any:
    if key in point:
        return point[key]
    if isinstance(value, dict):
        return {name: fill(item, point, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [fill(item, point, (*key, position)) for position, item in enumerate(value)]
    return value
