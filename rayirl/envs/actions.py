"""A serialisable description of a Discrete or Box action space."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from rayirl.envs.encoding import Part
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Settings


class Actions(Settings):
    """A Discrete space of `count` actions from `start`, or, without `count`, a Box of `shape`."""

    count: Count | None = None
    start: int = 0
    shape: tuple[Count, ...] = ()
    bounds: tuple[tuple[float | None, float | None], ...] = ()
    """The (low, high) of each entry of a Box, with None where it is unbounded."""
    dtype: str = "int64"

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        """Describe a Gymnasium space. Raises an InputError unless it is Discrete or Box."""
        if isinstance(space, spaces.Discrete):
            return cls(count=int(space.n), start=int(space.start))
        if not isinstance(space, spaces.Box):
            raise InputError(f"the env's actions are {space}. Wrap them into Discrete or Box.")
        pairs = np.stack([space.low.ravel(), space.high.ravel()], 1).tolist()
        bounds = [[bound if abs(bound) < 1e30 else None for bound in pair] for pair in pairs]
        return cls.parse({"shape": space.shape, "bounds": bounds, "dtype": space.low.dtype.name})

    @property
    def values(self) -> range:
        """The actions of a Discrete space. It is empty for a Box."""
        return range(self.start, self.start + (self.count or 0))

    @property
    def columns(self) -> int:
        """The number of entries in one action, which is 1 for a Discrete space."""
        return math.prod(self.shape)

    @cached_property
    def limits(self) -> np.ndarray:
        """A Box's lows and highs as [2, columns], infinite where unbounded; [2, 0] if Discrete."""
        pair = np.array(self.bounds, dtype=np.float32).reshape(-1, 2).T
        return np.where(np.isnan(pair), [[-np.inf], [np.inf]], pair).astype(np.float32, order="C")

    def for_env(self, columns: np.ndarray) -> Any:
        """Convert a policy's output [B, columns] to B actions of the type that the env takes."""
        if self.count:
            return (columns[:, 0].astype(int) + self.start).tolist()
        values = columns if np.dtype(self.dtype).kind == "f" else columns.round()
        if self.dtype == "float64":  # Rounding to float32 can exceed a bound such as 0.1.
            low, high = np.array(self.bounds, dtype=float).T
            values = np.fmin(np.fmax(values, low), high)
        return values.astype(self.dtype).reshape(len(columns), *self.shape)

    def read(self, given: Any) -> np.ndarray:
        """Convert B env actions to indices [B] from 0, or for a Box to float32 [B, columns].

        Raises BadRow for a wrong shape, a value that is not finite, or an unknown discrete action.
        """
        try:
            values = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError("an action is not a number or an array of numbers.") from None
        if self.count:
            part = Part(path=(), shape=(), sizes=(self.count,), starts=(self.start,))
            return part.checked(values, "action")[:, 0].astype(np.int64)
        return Part(path=(), shape=self.shape).checked(values, "action").astype(np.float32)
