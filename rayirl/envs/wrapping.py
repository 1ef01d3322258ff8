"""Inspects the wrappers around an env."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Env, Wrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from rayirl.envs.conforming import Conforming
from rayirl.envs.masks import ActionMask

DEFAULT_MAX_STEPS = 1_000
"""The length at which evaluation truncates the episodes of an env that has no time limit."""
_PASSIVE = (
    TimeLimit,
    OrderEnforcing,
    PassiveEnvChecker,
    RecordEpisodeStatistics,
    Conforming,
    ActionMask,
)
"""The wrappers that leave observations, actions, rewards and terminations unchanged."""


def layers(env: Env) -> Iterator[Any]:
    """Yield the env's wrappers, outermost first."""
    while isinstance(env, Wrapper):
        yield env
        env = env.env


def altering_wrappers(env: Env) -> list[Any]:
    """Return the wrappers that may change an observation, action, reward or termination."""
    return [layer for layer in layers(env) if type(layer) not in _PASSIVE]


def is_masked(env: Env) -> bool:
    return any(isinstance(layer, ActionMask) for layer in layers(env))


def time_limit(env: Env) -> int | None:
    """Return the shortest limit of the env's TimeLimit wrappers, or None if it has none."""
    limits = [each._max_episode_steps for each in layers(env) if isinstance(each, TimeLimit)]
    return min(limits, default=None)
