"""Transitions as columns: the form in which envs, demonstrations and replay feed learning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

Array = TypeVar("Array", bound=Any)
Other = TypeVar("Other", bound=Any)


@dataclass(frozen=True)
class Transitions(Generic[Array]):
    """N transitions, as NumPy arrays or as torch tensors. A column that is not known is None."""

    obs: Array
    """[N, width], observations as an `Encoding` gives them."""
    action: Array
    """[N] indices from 0, or [N, columns] for a Box."""
    next_obs: Array
    terminated: Array
    reward: Array | None = None
    truncated: Array | None = None
    episode: Array | None = None
    """A number that is the same for all transitions of one episode."""
    mask: Array | None = None
    """[N, A], the actions that were legal on `obs`."""
    next_mask: Array | None = None

    def columns(self) -> dict[str, Array]:
        """Return the known columns by name."""
        return {name: column for name, column in vars(self).items() if column is not None}

    def map(self, function: Callable[[Array], Other]) -> "Transitions[Other]":
        """Apply `function` to each known column."""
        return Transitions(**{name: function(column) for name, column in self.columns().items()})

    @classmethod
    def join(cls, parts: Sequence[Self], concatenate: Callable[..., Any] = np.concatenate) -> Self:
        """Concatenate the columns that all `parts` have."""
        names = [n for n in parts[0].columns() if all(vars(part)[n] is not None for part in parts)]
        return cls(**{name: concatenate([vars(part)[name] for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.obs)

    def __getitem__(self, index: Any) -> "Transitions[Array]":
        return self.map(lambda column: column[index])
