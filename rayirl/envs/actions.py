"""A Discrete or Box action space, as plain data."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from rayirl.envs.encoding import Part
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Settings


class Actions(Settings):
    """`count` choices from `start`, or else a Box of `shape` whose entries have bounds or None."""

    count: Count | None = None
    start: int = 0
    shape: tuple[Count, ...] = ()
    bounds: tuple[tuple[float | None, float | None], ...] = ()
    dtype: str = "int64"

    @classmethod
    def of(cls, space: Any) -> Self:
        if isinstance(space, spaces.Discrete):
            return cls(count=int(space.n), start=int(space.start))
        if not isinstance(space, spaces.Box):
            raise InputError(f"the env's actions are {space}. Wrap them into Discrete or Box.")
        ends = np.stack([space.low.ravel(), space.high.ravel()], 1).tolist()
        bounds = [[end if abs(end) < 1e30 else None for end in pair] for pair in ends]
        return cls.parse({"shape": space.shape, "bounds": bounds, "dtype": space.low.dtype.name})

    @property
    def values(self) -> range:
        """The actions of a Discrete space. It is empty for a Box."""
        return range(self.start, self.start + (self.count or 0))

    @property
    def columns(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def limits(self) -> np.ndarray:
        """[2, A] lows and highs, infinite where there is none; [2, 0] for choices."""
        ends = np.array(self.bounds, dtype=np.float32).reshape(-1, 2).T
        return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends).astype(np.float32, order="C")

    def for_env(self, columns: np.ndarray) -> Any:
        """From [B, columns] to B actions."""
        if self.count:
            return (columns[:, 0].astype(int) + self.start).tolist()
        values = columns if np.dtype(self.dtype).kind == "f" else columns.round()
        if self.dtype == "float64":  # A bound such as 0.1 lies further out in float32.
            low, high = np.array(self.bounds, dtype=float).T
            values = np.fmin(np.fmax(values, low), high)
        return values.astype(self.dtype).reshape(len(columns), *self.shape)

    def read(self, given: Any) -> np.ndarray:
        """B actions as indices [B] from 0, or as float32 [B, columns]. Raises a BadRow."""
        try:
            values = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError("an action is not a number or an array of numbers.") from None
        if self.count:
            part = Part(path=(), shape=(), sizes=(self.count,), starts=(self.start,))
            return part.checked(values, "action")[:, 0].astype(np.int64)
        return Part(path=(), shape=self.shape).checked(values, "action").astype(np.float32)
