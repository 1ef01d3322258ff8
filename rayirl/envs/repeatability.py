"""Whether copies of an env give the same episode for the same seed and actions, and why not."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import gymnasium

from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Encoding
from rayirl.envs.walks import STEPS, Seen, random_walk
from rayirl.envs.wrapping import altering_layers
from rayirl.errors import EnvError

Env = gymnasium.Env[Any, Any]
CONFIRMATIONS = 8
"""An env with an unseeded generator passes for one that shares state at most once in 4^8."""
SHARED = (
    "copies of the env share state: stepping one changed what another gave, and rayirl steps "
    "several side by side. Keep the state on `self`, not in a class attribute, a default argument "
    "or a global."
)
UNSEEDED = (
    "The env gave different episodes for the same seed and actions, so trials cannot be repeated "
    "or resumed exactly. Call super().reset(seed=seed), draw from self.np_random, and keep no "
    "running statistics or other state from one episode to the next."
)
COPIES_DIFFER = (
    "Two copies of the env gave different episodes for the same seed and actions, so evaluation "
    "may meet another task than training did. If __init__ draws anything at random, such as a "
    "map, give it a fixed seed or draw it in reset."
)


def notes_on_repeating(make: Callable[[], Env], env: Env, walk: list[Seen]) -> list[str]:
    """`env` is a copy whose first walk was `walk`. Raises an EnvError if copies share state."""
    first = _comparable(env, walk)
    repeats = _alone(env) == first
    with closing(make()) as other:
        if other.unwrapped is env.unwrapped:
            raise EnvError("every copy of the env is the same object. Make a new env on each call.")
        copies_agree = _beside(other, env) == first
    if copies_agree:
        return [] if repeats else [_note_on_memory(make)]
    if all(_only_company_changes(make, first) for _ in range(CONFIRMATIONS)):
        raise EnvError(SHARED)
    return [COPIES_DIFFER if repeats else UNSEEDED]


def _comparable(env: Env, walk: Iterable[Seen]) -> list[Any]:
    encoding = Encoding.of(env.observation_space)
    return [(encoding.encode([each.obs]).tobytes(), each.reward, each.ended) for each in walk]


def _alone(env: Env) -> list[Any]:
    return _comparable(env, random_walk(env, 0, STEPS))


def _beside(env: Env, other: Env) -> list[Any]:
    """As `_alone`, while `other` takes a different walk, in turn with it."""
    company, walk = random_walk(other, 1, STEPS), []
    for seen in random_walk(env, 0, STEPS):
        walk.append(seen)
        next(company, None)
    return _comparable(env, walk)


def _only_company_changes(make: Callable[[], Env], first: list[Any]) -> bool:
    """Whether a new copy takes the `first` walk alone, and another does not beside it."""
    with closing(make()) as env:
        if _alone(env) != first:
            return False
        with closing(make()) as other:
            return _beside(other, env) != first


def _note_on_memory(make: Callable[[], Env]) -> str:
    """Names the innermost layer whose episodes depend on those before them."""
    with closing(make()) as env:
        inside_out = [env.unwrapped, *reversed(altering_layers(env))]
        culprit = next(filter(_has_memory, inside_out), env.unwrapped)
    return (
        f"{type(culprit).__name__} keeps state from one episode to the next, such as running "
        "statistics or a random generator that reset does not seed. Evaluation, saved models and "
        "resumed trials start it afresh, so they may meet another env than training did. Use "
        "fixed statistics, or none: rayirl standardises observations and scales rewards itself."
    )


def _has_memory(env: Env) -> bool:
    with suppress(Exception):  # It need not be usable without the wrappers outside it.
        return _alone(env) != _alone(env)
    return False
