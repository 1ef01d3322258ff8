"""A serialisable description of an action space."""

import math
from functools import cached_property
from operator import not_
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field

from rayirl.envs.encoding import Part
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Settings

MAX_ACTIONS = 10_000
ROUNDING_TOLERANCE = 0.005
"""How far outside a Box rounding may put an action, as a fraction of the Box's width."""


class Actions(Settings):
    """`count` discrete actions, or without `count` a Box of `shape`.

    Algorithms number discrete actions from 0. A MultiDiscrete or MultiBinary space has one joint
    action for each combination of its entries, with the last entry changing fastest.
    """

    count: Count | None = None
    start: int = 0
    """The first action of a Discrete space."""
    shape: tuple[Count, ...] = ()
    bounds: tuple[tuple[float | None, float | None], ...] = ()
    """The (low, high) of each entry of a Box, with None where it is unbounded."""
    dtype: str = "int64"
    sizes: tuple[Count, ...] = Field(default=(), exclude_if=not_)
    """The number of values of each entry of a joint action."""
    starts: tuple[int, ...] = Field(default=(), exclude_if=not_)
    """The first value of each entry of a joint action."""

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        """Describe a Gymnasium space. Raises an InputError if it is unsupported or too large."""
        match space:
            case spaces.Discrete():
                return cls(count=int(space.n), start=int(space.start))
            case spaces.MultiDiscrete():
                return cls._joint(space, space.nvec, space.start)
            case spaces.MultiBinary():
                return cls._joint(space, np.full(space.shape, 2), np.zeros(space.shape, int))
            case spaces.Box():
                pairs = np.stack([space.low.ravel(), space.high.ravel()], 1).tolist()
                bounds = [[end if abs(end) < 1e30 else None for end in pair] for pair in pairs]
                dtype = space.low.dtype.name
                return cls.parse({"shape": space.shape, "bounds": bounds, "dtype": dtype})
        raise InputError(
            f"the env's actions are {space}. Write a gymnasium.ActionWrapper that makes them "
            "Discrete, MultiDiscrete, MultiBinary or Box."
        )

    @classmethod
    def _joint(cls, space: spaces.Space, sizes: np.ndarray, starts: np.ndarray) -> Self:
        if (count := math.prod(sizes.ravel().tolist())) > MAX_ACTIONS:
            shown = f"{count:,}" if count < 10**12 else "over a trillion"
            raise InputError(
                f"the env's actions combine into {shown} joint actions, and the limit is "
                f"{MAX_ACTIONS:,}. Write a gymnasium.ActionWrapper that offers fewer combinations, "
                "or one entry at each step."
            )
        entries = {"sizes": sizes.ravel().tolist(), "starts": starts.ravel().tolist()}
        dtype = np.dtype(space.dtype).name
        return cls.parse({"count": count, "shape": space.shape, "dtype": dtype} | entries)

    @property
    def values(self) -> list[Any]:
        """Every discrete action, as plain values in the order of their indices."""
        return np.asarray(self.at(np.arange(self.count))).tolist() if self.count else []

    @property
    def columns(self) -> int:
        """The numbers that a policy gives for one action: an index, or the entries of a Box."""
        return 1 if self.count else math.prod(self.shape)

    @cached_property
    def limits(self) -> np.ndarray:
        """A Box's lows and highs as [2, columns], infinite where unbounded; [2, 0] if discrete."""
        pair = np.array(self.bounds, dtype=np.float32).reshape(-1, 2).T
        return np.where(np.isnan(pair), [[-np.inf], [np.inf]], pair).astype(np.float32, order="C")

    @cached_property
    def scaling(self) -> np.ndarray:
        """[2, columns], the centre and the gain that map a Box to [-1, 1]. Equal bounds give 0."""
        low, high = self.limits / 2
        gain = np.divide(1, high - low, out=np.zeros_like(low), where=high > low)
        return np.stack([low + high, gain])

    def at(self, indices: np.ndarray) -> Any:
        """Return the discrete actions with these indices [B], of the type that the env takes."""
        if not self.sizes:
            return (indices + self.start).tolist()
        entries = np.stack(np.unravel_index(indices, self.sizes), 1) + self.starts
        return entries.astype(self.dtype).reshape(len(indices), *self.shape)

    def for_env(self, columns: np.ndarray) -> Any:
        """Convert a policy's output, [B, columns] or indices [B], to actions of the env's type."""
        columns = columns.reshape(len(columns), self.columns)
        if self.count:
            return self.at(columns[:, 0].astype(int))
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
        entries = self._part.checked(values, "action")
        if not self.count:
            return entries.astype(np.float32)
        return np.ravel_multi_index(tuple(entries.astype(np.int64).T), self._part.sizes)

    def first_outside(self, action: np.ndarray) -> tuple[int, str] | None:
        """Find a row of `action` [B, columns] beyond the Box's bounds, and describe it."""
        low, high = self.limits.astype(float)
        tolerance = ROUNDING_TOLERANCE * np.where(np.isfinite(high - low), high - low, 1)
        for row, entry in np.argwhere((action < low - tolerance) | (action > high + tolerance))[:1]:
            bounds = f"its space of {low[entry]:g} to {high[entry]:g}"
            return int(row), f"action[{entry}] is {action[row, entry]:g}, outside {bounds}."
        return None

    @cached_property
    def _part(self) -> Part:
        if self.count and not self.sizes:
            return Part(path=(), shape=(), sizes=(self.count,), starts=(self.start,))
        return Part(path=(), shape=self.shape, sizes=self.sizes, starts=self.starts)
