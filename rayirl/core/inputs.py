"""The training data that an algorithm may take, beside or in place of an env."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from rayirl.io.storage import Arrays


class TrainingData(NamedTuple):
    """Data that has been read and checked, and is yet to be copied into the sweep's folder."""

    content: Any
    """What the reader read, for the algorithm's `check_data`."""
    arrays: Arrays
    """All that it holds. Their digest goes into the copy's name, and so identifies the data."""
    name: str
    """The name of the copy, with {} in place of the digest."""
    write: Callable[[Path], None]
    notes: Sequence[str]


@dataclass(frozen=True)
class DataInput:
    key: tuple[str, ...]
    """Where an experiment file names the data."""
    reader: str
    """`module:function`, which maps (that key's value, params, env, folder) to `TrainingData`."""

    def value_in(self, settings: dict[str, Any]) -> Any:
        """Return what `settings`, laid out as an experiment file, has at `key`."""
        return reduce(getitem, self.key[:-1], settings).get(self.key[-1])


DEMOS = DataInput(("demos",), "rayirl.data.demos.training_data:read")
