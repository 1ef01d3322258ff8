"""Search spaces: grids and random distributions, at any depth of nested settings."""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from rayirl.errors import InputError, Key, dotted, suggest

LISTS = ("grid", "choice")
RANGES = ("uniform", "loguniform", "randint")
Point = dict[Key, Any]
"""One value for each axis, by the key at which the axis stands."""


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

    def sample(self, index: int) -> Any:
        """Return the random sample with this index.

        It depends only on the key and the index, so editing the rest of a file changes no sample.
        It uses `random()`, the only method whose stream is the same in every version of Python.
        """
        return self.at(random.Random(f"{dotted(self.key)} {index}").random())

    def at(self, fraction: float) -> Any:
        """Return the value at this quantile of the axis, for a `fraction` in [0, 1)."""
        if self.kind in LISTS:
            return self.values[int(fraction * len(self.values))]
        low, high = self.values
        if self.kind == "loguniform":
            return math.exp(math.log(low) + fraction * (math.log(high) - math.log(low)))
        value = low + fraction * (high - low)
        return math.floor(value) if self.kind == "randint" else value


def find_axes(value: Any, key: Key = ()) -> Iterator[Axis]:
    """Yield every search axis within `value`, which stands at `key`."""
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from find_axes(item, (*key, position))
    elif _is_axis(value, key):
        yield Axis(key, *next(iter(value.items())))
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from find_axes(item, (*key, name))


def _is_axis(value: Any, key: Key) -> bool:
    """Return whether `value` is a search space such as {grid: [a, b]}. A misspelt kind raises."""
    if not isinstance(value, dict) or len(value) != 1:
        return False
    ((kind, options),) = value.items()
    if key in (("env_config",), ("evaluation", "env_config")):
        # An env may take an argument named `grid`, so only a list of whole configs is an axis.
        is_mappings = isinstance(options, list) and all(isinstance(o, dict) for o in options)
        return kind in LISTS and is_mappings
    if kind not in LISTS + RANGES:
        hint = suggest(kind.removesuffix("_search"), LISTS + RANGES, most=0)
        misspelt = hint and isinstance(options, list) and len(key) > 1
        if misspelt or key == ("env",):
            raise InputError(f"unknown kind of search '{kind}'. {hint}", key)
    return kind in LISTS + RANGES


def named(point: Point) -> dict[str, Any]:
    """Return a point with dotted names for keys, less any leading `params.`."""
    return {_name(key): value for key, value in point.items()}


def _name(key: Key) -> str:
    return dotted(key).removeprefix("params.")


def grid_size(axes: list[Axis]) -> int:
    return math.prod(len(axis.values) for axis in axes if axis.kind == "grid")


def points(axes: list[Axis], samples: int) -> list[Point]:
    """Return every grid point combined with each of up to `samples` distinct random samples."""
    grids = [axis for axis in axes if axis.kind == "grid"]
    sampled = [axis for axis in axes if axis.kind != "grid"]
    distinct: dict[str, Point] = {}
    for index in range(20 * samples if sampled else 1):
        sample = {axis.key: axis.sample(index) for axis in sampled}
        distinct[json.dumps(list(sample.values()))] = sample
        if len(distinct) == samples:
            break
    grid = product(*([(axis.key, value) for value in axis.values] for axis in grids))
    return [dict(point) | sample for point in grid for sample in distinct.values()]


def extremes(axes: list[Axis]) -> list[Point]:
    """Return points that cover every listed option and both ends of every range, for validation."""
    count = max([2, *(len(axis.values) for axis in axes)])
    fractions = [min(max(step / (count - 1), 1e-12), 1 - 1e-12) for step in range(count)]
    return [{axis.key: axis.at(each) for axis in axes} for each in fractions] if axes else []


def fill(value: Any, point: Point, key: Key = ()) -> Any:
    """Return a copy of `value`, which stands at `key`, with its axes set to the point's values."""
    if key in point:
        return point[key]
    if isinstance(value, dict):
        return {name: fill(item, point, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [fill(item, point, (*key, position)) for position, item in enumerate(value)]
    return value
