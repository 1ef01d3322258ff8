"""What an env's wrappers do to it."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium import wrappers

from rayirl.envs.conforming import Conforming, CopyObservations

STEPS_WITHOUT_LIMIT = 1_000
_CHANGE_NO_STEP = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    Conforming,
    CopyObservations,
)


def layers(env: gymnasium.Env[Any, Any]) -> Iterator[Any]:
    """Its wrappers, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def altering_layers(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """The wrappers that may change an observation, an action, a reward or a termination."""
    return [layer for layer in layers(env) if type(layer) not in _CHANGE_NO_STEP]


def time_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    limits = [
        each._max_episode_steps for each in layers(env) if isinstance(each, wrappers.TimeLimit)
    ]
    return min(limits, default=None)
