"""Notes on information that observations lose when they are encoded or cast to their dtype."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rayirl.envs.encoding import Encoding, Part

ROUNDING_NOISE = 1e-14
"""A relative change below this is float64 rounding, and does not count as a change."""
MAX_LOST_FRACTION = 1 / 3
"""An entry gets a note if a cast loses more than this fraction of its changes."""
MIN_BRIGHTNESS = 1 / 32
"""Images get a note if their peak is below this fraction of the space's `high`."""


def notes_on_encoding(space: spaces.Space, observations: Sequence[Any]) -> Iterator[str]:
    """Yield notes on what a network cannot see in consecutive `observations`."""
    yield from _notes_on_undeclared(space, observations[0])
    encoding = Encoding.of(space)
    for part in encoding.parts:
        if lost := _lost_change(part, observations, np.float32):
            yield (
                f"{lost}, which float32 cannot tell apart, so the model cannot either. If the "
                "difference matters, subtract an offset in the env or, for a Box, add the wrapper "
                "gymnasium.wrappers:NormalizeObservation."
            )
    for part in (part for part in encoding.parts if part.path in encoding.images):
        values, high = part.read(observations), part.brightest
        peak = np.abs(values).max()
        if 0 < peak < MIN_BRIGHTNESS * high and not (peak <= 1 and (values % 1).any()):
            yield (
                f"The images seen reach {peak:g}, and the network divides them by their space's "
                f"high of {high}. If they get no brighter, learning is slow: lower `high`, or add "
                "the wrapper gymnasium.wrappers:FlattenObservation, whose entries are standardised."
            )


def notes_on_casting(space: spaces.Space, observations: Sequence[Any]) -> Iterator[str]:
    """Yield notes on what is lost if a wrapper casts `observations` to their space's dtype."""
    yield from _notes_on_undeclared(space, observations[0])
    for part in Encoding.of(space).parts:
        dtype = reduce(getitem, part.path, space).dtype  # type: ignore[arg-type]
        if lost := _lost_change(part, observations, dtype):
            yield (
                f"Under its wrappers, {lost[0].lower()}{lost[1:]}, which its space's {dtype} "
                "cannot tell apart. Wrappers such as FlattenObservation and FrameStackObservation "
                "cast to that dtype: declare the space with the dtype of the values."
            )


def _lost_change(part: Part, observations: Sequence[Any], dtype: Any) -> str | None:
    """Describe an entry whose changes between steps often vanish in `dtype`, or return None."""
    given = np.array([np.ravel(part.pick(obs)) for obs in observations])
    if given.dtype == dtype:
        return None
    changed = given[1:] != given[:-1]
    if given.dtype.kind == "f":
        changed &= np.abs(np.diff(given, axis=0)) > ROUNDING_NOISE * np.abs(given[1:])
    cast = given.astype(dtype)
    lost = changed & (cast[1:] == cast[:-1])
    lost &= lost.sum(0) > MAX_LOST_FRACTION * changed.sum(0)
    if not lost.any():
        return None
    row, entry = np.argwhere(lost)[0]
    before, after = given[row : row + 2, entry].tolist()
    return f"Entry {entry} of the env's {part.name} went from {before!r} to {after!r}"


def _notes_on_undeclared(space: spaces.Space, obs: Any, name: str = "observation") -> Iterator[str]:
    """Yield a note for each key or tuple item of `obs` that `space` does not declare."""
    declared: dict[Any, spaces.Space]
    if isinstance(space, spaces.Dict) and isinstance(obs, Mapping):
        declared, keys = space.spaces, list(obs)
    elif isinstance(space, spaces.Tuple):
        declared, keys = dict(enumerate(space.spaces)), list(range(len(obs)))
    else:
        return
    for key in keys:
        if key in declared:
            yield from _notes_on_undeclared(declared[key], obs[key], f"{name}[{key!r}]")
        else:
            yield (
                f"The env's {name}[{key!r}] is not in its observation_space, so the model does "
                "not see it. If it matters, add it to the space."
            )
