"""Observations of any supported space as flat rows of numbers."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from rayirl.errors import InputError
from rayirl.utils.settings import Count, Settings

MAX_FEATURES, SMALLEST_IMAGE = 1_000_000, 7


class BadRow(InputError):
    """One observation of a batch is at fault."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Part(Settings):
    """One array inside an observation, found by following `path` through tuples and dicts."""

    path: tuple[int | str, ...]
    shape: tuple[Count, ...]
    sizes: tuple[Count, ...] = ()
    """For categories, how many values each entry can take. Empty for numbers."""
    starts: tuple[int, ...] = ()
    brightest: int = 0
    """For an image of bytes, its largest value."""

    @cached_property
    def name(self) -> str:
        return "observation" + "".join(f"[{step!r}]" for step in self.path)

    def pick(self, obs: Any) -> Any:
        return reduce(getitem, self.path, obs)

    def read(self, observations: Sequence[Any]) -> np.ndarray:
        """This part of B observations, as [B, entries]; categories count from 0."""
        try:
            if self.path:
                observations = [self.pick(obs) for obs in observations]
            values = np.asarray(observations, dtype=np.float64)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"{self.name} is missing or is not an array of numbers.") from None
        return self.checked(values, self.name)

    def checked(self, values: np.ndarray, name: str) -> np.ndarray:
        """As `read`, from an array [B, ...] that holds this part alone."""
        flat_or_scalar = min(values.ndim - 1, len(self.shape)) <= 1
        fits = flat_or_scalar and values.size == len(values) * math.prod(self.shape)
        if values.shape[1:] != self.shape and not fits:
            raise BadRow(f"{name} has shape {values.shape[1:]}, not {self.shape}.")
        values = values.reshape(len(values), -1)
        if not np.abs(values).max() < 1e38:
            row = (np.abs(values) < 1e38).all(1).argmin()
            finite = np.isfinite(values[row]).all()
            problem = "a number too large for float32" if finite else "NaN or infinity"
            raise BadRow(f"{name} holds {problem}.", int(row))
        if self.sizes:
            values = values - self.starts
            wrong = (values < 0) | (values >= self.sizes) | (values % 1 != 0)
            if wrong.any():
                row, entry = np.argwhere(wrong)[0]
                first, given = self.starts[entry], values[row, entry] + self.starts[entry]
                last = first + self.sizes[entry] - 1
                message = f"{name} is {given:g}, outside its space of {first} to {last}."
                raise BadRow(message, int(row))
        return values


class Image(NamedTuple):
    shape: tuple[int, ...]
    """Of three axes, with the channels first or last."""
    brightest: int

    @property
    def channels_last(self) -> bool:
        return self.shape[2] <= self.shape[0]

    @property
    def channels_first(self) -> tuple[int, ...]:
        return (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape

    @property
    def frames(self) -> int:
        """Into how many it splits for storage; 0 if it is not bytes."""
        return bool(self.brightest) * (1 if self.channels_last else self.shape[0])


class Encoding(Settings):
    """A row holds an observation's numbers, then the index of each of its categories.

    Rows stay compact in a replay buffer; networks expand the categories to one-hot vectors.
    """

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> Self:
        encoding = cls(parts=tuple(sorted(_parts(space, ()), key=lambda part: bool(part.sizes))))
        if not 0 < encoding.features <= MAX_FEATURES:
            raise InputError(
                f"the env's observations have {encoding.features:,} features, and the "
                f"limit is {MAX_FEATURES:,}. Reduce them with a wrapper."
            )
        return encoding

    @cached_property
    def numbers(self) -> int:
        return sum(math.prod(part.shape) for part in self.parts if not part.sizes)

    @cached_property
    def categories(self) -> tuple[int, ...]:
        return tuple(size for part in self.parts for size in part.sizes)

    @cached_property
    def image(self) -> Image | None:
        """Where the whole observation is a Box of three axes, or one of bytes with two."""
        (part, *others), shape = self.parts, self.parts[0].shape
        shape = (1, *shape) if len(shape) == 2 and part.brightest else shape
        if others or part.sizes or len(shape) != 3:
            return None
        image = Image(shape, part.brightest)
        return image if min(image.channels_first[1:]) >= SMALLEST_IMAGE else None

    @property
    def width(self) -> int:
        return self.numbers + len(self.categories)

    @property
    def features(self) -> int:
        return self.numbers + sum(self.categories)

    def encode(self, observations: Sequence[Any]) -> np.ndarray:
        """B observations as float32 [B, width]."""
        columns = [part.read(observations) for part in self.parts]
        return np.concatenate(columns, axis=1, dtype=np.float32)


def _parts(space: spaces.Space[Any], path: tuple[int | str, ...]) -> Iterator[Part]:
    match space:
        case spaces.Box() | spaces.MultiBinary():
            if math.prod(space.shape):
                is_bytes = space.dtype in (np.uint8, np.bool_) and len(space.shape) > 1
                brightest = int(np.max(getattr(space, "high", 1))) if is_bytes else 0
                yield Part(path=path, shape=space.shape, brightest=brightest)
        case spaces.Discrete():
            yield Part(path=path, shape=(), sizes=(int(space.n),), starts=(int(space.start),))
        case spaces.MultiDiscrete():
            sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
            yield Part(path=path, shape=space.shape, sizes=tuple(sizes), starts=tuple(starts))
        case spaces.Tuple():
            for position, inner in enumerate(space.spaces):
                yield from _parts(inner, (*path, position))
        case spaces.Dict():
            for name, inner in space.spaces.items():
                yield from _parts(inner, (*path, name))
        case _:
            raise InputError(
                f"the env's observations hold a {type(space).__name__} space. Use a wrapper to "
                "turn them into Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
            )
