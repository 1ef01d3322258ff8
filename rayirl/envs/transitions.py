"""Transitions as columns, in the form that networks and rewards take."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Transitions:
    obs: np.ndarray
    """[N, width], rows of an `Encoding`."""
    action: np.ndarray
    """[N] indices from 0, or [N, columns] for a Box."""
    next_obs: np.ndarray
    terminated: np.ndarray

    def __len__(self) -> int:
        return len(self.obs)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))
