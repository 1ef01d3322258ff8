"""Checking demonstrations against an env's spaces, and encoding them as the env's steps are."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Env, spaces

from rayirl.data.demos.columns import MAX_ACTIONS
from rayirl.data.demos.demonstrations import Demonstrations, Leaves, path_of
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import BadRow, Encoding, Part
from rayirl.envs.transitions import Transitions
from rayirl.envs.wrapping import time_limit
from rayirl.errors import InputError, Key

BOUNDS_TOLERANCE = 0.1
"""How far values may lie outside a Box, as a fraction of its range. Many envs overshoot a bit."""
RARE_ROWS, RARE_TOLERANCE = 0.02, 1.0
"""This fraction of the observations may lie that far out, as a lander's do that flies off."""


class EnvSpaces(NamedTuple):
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    time_limit: int | None

    @classmethod
    def of(cls, env: Env[Any, Any]) -> Self:
        """Return the spaces and the time limit of an env."""
        return cls(env.observation_space, env.action_space, time_limit(env))


def fit_to_env(demos: Demonstrations, env: EnvSpaces) -> Demonstrations:
    """Return `demos` in the layout of the env's spaces, with their time-outs marked.

    Raises an InputError, with the file and row, if a step does not fit the spaces.
    """
    demos = demos.with_time_limit(env.time_limit, stated=False)
    encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
    with _locating(demos):
        obs = _by_part(demos.obs, encoding, demos.obs_names)
        next_obs = _by_part(demos.next_obs, encoding, demos.obs_names)
        notes = *_note_on_order(demos, encoding), *demos.notes_on_length(env.time_limit)
        demos = replace(demos, obs=obs, next_obs=next_obs, obs_names=(), action_notes=())
        demos = _from_words(demos, actions)
        steps = encode(demos, encoding, actions)
        if demos.has_actions:
            _check_bounds("action", steps.action, env.action_space)
        for part in encoding.parts:
            space = part.pick(env.observation_space)
            _check_bounds(part.name, obs[path_of(part.path)], space, RARE_ROWS)
            _check_bounds(f"next {part.name}", next_obs[path_of(part.path)], space, RARE_ROWS)
    return replace(demos, action=_as_kind_of(actions, demos.action)).with_notes(*notes)


def fit_to_spaces(demos: Demonstrations, encoding: Encoding, actions: Actions) -> Demonstrations:
    """Return `demos` ready for `encode`, where a model's spaces are known and its env is not."""
    demos = replace(_from_words(demos, actions), action_notes=())
    return demos.with_notes(*_note_on_order(demos, encoding))


def check_actions(demos: Demonstrations, actions: Actions, key: Key = ("demos",)) -> None:
    """Raise an InputError, with the file and row, for an action beyond a Box and its rounding.

    A critic knows only actions within the bounds, so its data is checked more strictly than
    by `fit_to_env`.
    """
    if actions.count or not demos.has_actions:
        return
    if found := actions.first_outside(actions.read(demos.action)):
        raise InputError(
            f"{demos.origin.of(found[0])}: {found[1]} If the env clips its actions, clip them in "
            "the file too. Otherwise check their units, and the env's wrappers.",
            key,
        )


def _from_words(demos: Demonstrations, actions: Actions) -> Demonstrations:
    """Convert actions that were read as words to the env's numbering."""
    if not (words := demos.action_words):
        return demos
    if not actions.count or len(words) > actions.count:
        raise InputError(
            f"{len(words)} words are listed, and the env has {actions.count or 'no'} discrete "
            "actions. List one for each, in the env's order.",
            ("actions",),
        )
    if len(words) < actions.count:
        demos = demos.with_notes(
            f"The env has {actions.count} actions, and {', '.join(words)} are read as its first "
            f"{len(words)}. If they are not, list the others too, each in its place."
        )
    return replace(demos, action=demos.action + actions.start, action_words=())


def _as_kind_of(actions: Actions, action: np.ndarray) -> np.ndarray:
    """Return integers for a Discrete space, and floats for a Box of floats."""
    is_float = np.dtype(actions.dtype).kind == "f"
    if is_float == (action.dtype.kind == "f") or not (is_float or actions.count):
        return action
    return action.astype(float if is_float else np.int64)


def encode(demos: Demonstrations, encoding: Encoding, actions: Actions) -> Transitions:
    """Return the demonstrations as transitions whose observations are flat float32 rows."""

    def rows(leaves: Leaves, prefix: str) -> np.ndarray:
        leaves = _by_part(leaves, encoding, demos.obs_names)
        parts = [p.checked(leaves[path_of(p.path)], prefix + p.name) for p in encoding.parts]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    with _locating(demos):
        obs, next_obs = rows(demos.obs, ""), rows(demos.next_obs, "next ")
        if demos.has_actions:
            action = actions.read(demos.action)
        elif actions.count:
            action = np.zeros(len(obs), int)
        else:
            action = np.zeros((len(obs), actions.columns), np.float32)
        return Transitions(obs, action, next_obs, demos.terminated)


def spaces_of(demos: Demonstrations) -> tuple[Encoding, Actions]:
    """Infer the observation encoding and the actions from demonstrations, when there is no env.

    Observations are taken as continuous.
    """
    parts = []
    for path, values in demos.obs.items():
        keys = tuple(int(key) if key.isdecimal() else key for key in path.split(".")[1:])
        parts.append(Part(path=keys, shape=values.shape[1:]))
    return Encoding(parts=tuple(parts)), actions_of(demos.action)


def actions_of(action: np.ndarray) -> Actions:
    """Infer the actions: scalar integers are discrete, and others a Box of the bounds seen."""
    low, high = min(action.min(), 0), action.max()
    if action.dtype.kind != "f" and action.size == len(action) and int(high) - low < MAX_ACTIONS:
        return Actions(count=int(high) - int(low) + 1, start=int(low))
    flat = action.reshape(len(action), -1)
    bounds = np.stack([flat.min(0), flat.max(0)], 1).tolist()
    return Actions(shape=action.shape[1:] or (1,), bounds=bounds, dtype="float32")


def _by_part(leaves: Leaves, encoding: Encoding, names: tuple[str, ...]) -> Leaves:
    """Return the leaves rearranged into the parts of the env's observation. Raises a BadRow.

    Leaves are matched by their paths. A log's columns are matched by their `names`, or else in
    order.
    """
    parts = sorted(encoding.parts, key=lambda part: part.path)
    paths = [path_of(part.path) for part in parts]
    known = _by_lower_path(leaves, names)
    if all(path.lower() in known for path in paths):
        return {path: leaves.get(path, known[path.lower()]) for path in paths}
    if list(leaves) != [""] and paths != [""]:
        raise BadRow(f"the observation has the parts {list(leaves)}, and the env's has {paths}.")
    given = [f".{name.lower()}" for name in names]
    order = [path_of(part.path).lower() for part in parts for _ in range(math.prod(part.shape))]
    if any(name in order and name != there for name, there in zip(given, order, strict=False)):
        raise BadRow(f"the columns {list(names)} name only some of the env's parts {paths}.")
    flat = np.concatenate([each.reshape(len(each), -1) for each in leaves.values()], 1)
    sizes = [math.prod(part.shape) for part in parts]
    if flat.shape[1] != sum(sizes):
        raise BadRow(f"the observation has {flat.shape[1]} values, and the env's has {sum(sizes)}.")
    pieces = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
    return {path_of(p.path): x.reshape(-1, *p.shape) for p, x in zip(parts, pieces, strict=True)}


def _note_on_order(demos: Demonstrations, encoding: Encoding) -> tuple[str, ...]:
    """Return a note if values are assigned to the keys of a Dict by order, and not by name."""
    keyed = sorted(p.path for p in encoding.parts if p.path and isinstance(p.path[0], str))
    known = _by_lower_path(demos.obs, demos.obs_names)
    if len(keyed) < 2 or all(path_of(path).lower() in known for path in keyed):
        return ()
    order = ", ".join(path_of(path)[1:] for path in keyed)
    return (f"The observation's values are taken for the env's keys in this order: {order}.",)


def _by_lower_path(leaves: Leaves, names: tuple[str, ...]) -> Leaves:
    """Return the arrays under every lower-case path by which a part of the env may match them.

    Those are each leaf's own path, the entries of short vectors, and a log's column `names`.
    """
    known = {path.lower(): values for path, values in leaves.items()}
    for path, values in leaves.items():
        if path and values.ndim == 2 and values.shape[1] <= 64:  # Keys such as joint_0, joint_1.
            known = {f"{path}_{i}".lower(): column for i, column in enumerate(values.T)} | known
    if names and leaves[""].shape[1] == len(names):
        known |= {f".{name.lower()}": x for name, x in zip(names, leaves[""].T, strict=True)}
    return known


def _check_bounds(name: str, values: np.ndarray, space: spaces.Space[Any], rare: float = 0) -> None:
    """Raise a BadRow if values lie outside a Box or MultiBinary by more than the tolerance."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.Box(0, 1, space.shape)
    if not isinstance(space, spaces.Box):
        return
    low, high = (end.astype(float).ravel() for end in (space.low, space.high))
    values, span = values.reshape(len(values), -1), high - low
    excess = np.maximum(low - values, values - high) / np.where(span < 1e30, span, 1).clip(1e-30)
    is_rare = (excess > BOUNDS_TOLERANCE).any(1).mean() <= rare
    if (outside := excess > (RARE_TOLERANCE if is_rare else BOUNDS_TOLERANCE)).any():
        row, entry = np.argwhere(outside)[0]
        bounds = f"its space of {low[entry]:g} to {high[entry]:g}"
        raise BadRow(f"{name}[{entry}] is {values[row, entry]:g}, outside {bounds}.", int(row))


@contextmanager
def _locating(demos: Demonstrations) -> Iterator[None]:
    """Turn a BadRow into an InputError that names the file, episode and row."""
    try:
        yield
    except BadRow as error:
        raise InputError(
            f"{demos.origin.of(error.row)}: {error} Were they recorded in this env, with the same "
            "wrappers, units and order of columns?"
        ) from None
