"""What an env's observations hold that their space, or a float32 row, would lose."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rayirl.envs.encoding import Encoding, Part

ROUNDING_NOISE, LOST_SHARE, DIM = 1e-14, 1 / 3, 1 / 32


def notes_on_encoding(space: spaces.Space[Any], observations: Sequence[Any]) -> Iterator[str]:
    """On what the networks cannot see of consecutive `observations`."""
    yield from _beyond(space, observations[0], "observation")
    encoding = Encoding.of(space)
    for part in encoding.parts:
        if lost := _lost_change(part, observations, np.float32):
            yield (
                f"{lost}, which float32 cannot tell apart, so the model cannot either. If the "
                "difference matters, subtract an offset in the env or, for a Box, add the wrapper "
                "gymnasium.wrappers:NormalizeObservation."
            )
    if encoding.image and (high := encoding.image.brightest):
        values = encoding.parts[0].read(observations)
        peak = np.abs(values).max()
        if 0 < peak < DIM * high and not (peak <= 1 and (values % 1).any()):
            yield (
                f"The images seen reach {peak:g}, and Q-learning divides them by their space's "
                f"high of {high}. If they get no brighter, lower `high`, or learning is slow."
            )


def notes_on_casting(space: spaces.Space[Any], observations: Sequence[Any]) -> Iterator[str]:
    """On what a wrapper loses if it casts `observations` to their space's dtype, as many do."""
    yield from _beyond(space, observations[0], "observation")
    for part in Encoding.of(space).parts:
        dtype = reduce(getitem, part.path, space).dtype  # type: ignore[arg-type]
        if lost := _lost_change(part, observations, dtype):
            yield (
                f"Under its wrappers, {lost[0].lower()}{lost[1:]}, which its space's {dtype} "
                "cannot tell apart. Wrappers such as FlattenObservation and FrameStackObservation "
                "cast to that dtype: declare the space with the dtype of the values."
            )


def _lost_change(part: Part, observations: Sequence[Any], dtype: Any) -> str | None:
    """In words, an entry whose changes from one observation to the next often vanish in `dtype`."""
    given = np.array([np.ravel(part.pick(obs)) for obs in observations])
    if given.dtype == dtype:
        return None
    changed = given[1:] != given[:-1]
    if given.dtype.kind == "f":
        changed &= np.abs(np.diff(given, axis=0)) > ROUNDING_NOISE * np.abs(given[1:])
    cast = given.astype(dtype)
    lost = changed & (cast[1:] == cast[:-1])
    lost &= lost.sum(0) > LOST_SHARE * changed.sum(0)
    if not lost.any():
        return None
    row, entry = np.argwhere(lost)[0]
    before, after = given[row : row + 2, entry].tolist()
    return f"Entry {entry} of the env's {part.name} went from {before!r} to {after!r}"


def _beyond(space: spaces.Space[Any], obs: Any, name: str) -> Iterator[str]:
    """Notes on the keys and items of `obs` that `space` does not declare."""
    inner: dict[Any, Any]
    if isinstance(space, spaces.Dict) and isinstance(obs, Mapping):
        inner, keys = dict(space.spaces), list(obs)
    elif isinstance(space, spaces.Tuple):
        inner, keys = dict(enumerate(space.spaces)), list(range(len(obs)))
    else:
        return
    for key in keys:
        if key in inner:
            yield from _beyond(inner[key], obs[key], f"{name}[{key!r}]")
        else:
            yield (
                f"The env's {name}[{key!r}] is not in its observation_space, so the model does "
                "not see it. If it matters, add it to the space."
            )
