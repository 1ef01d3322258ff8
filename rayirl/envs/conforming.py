"""A wrapper that validates an env's results, and gives actions and results uniform types."""

import math
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.spaces import Box, Discrete, Space

from rayirl.envs.origins import located
from rayirl.envs.watchdog import watched
from rayirl.errors import EnvError

RESET_SIGNATURE = "def reset(self, *, seed=None, options=None), which returns (observation, info)"
MAX_REWARD = float(np.finfo(np.float32).max)
_ARRAYS = np.ndarray | list | tuple


class Conforming(Wrapper):
    """Casts actions to the type of `action_space.sample()`, rewards to float and flags to bool.

    Actions and observations are copied, since an env may modify either in place. With
    `int_actions`, discrete actions are Python ints.
    """

    def __init__(self, env: Env, int_actions: bool = False) -> None:
        super().__init__(env)
        self._cast = _action_cast(env.action_space, int_actions)

    @watched("the env's reset")
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        kwargs = {} if options is None else {"options": options}  # A wrapper may take no options.
        try:
            result = self.env.reset(seed=None if seed is None else int(seed), **kwargs)
        except SystemExit as error:
            raise EnvError(f"the env's reset raised {located(error)}.") from error
        obs, info = checked_reset(result)
        return copied(obs), info

    @watched("the env's step")
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            result = self.env.step(self._cast(action))
        except SystemExit as error:
            raise EnvError(f"the env's step raised {located(error)}.") from error
        if type(result) is not tuple or len(result) != 5:  # Checks are inline, for speed.
            checked_step(result)
        obs, reward, terminated, truncated, info = result
        obs = obs.copy() if type(obs) is np.ndarray else copied(obs)
        if type(reward) is not float or not abs(reward) <= MAX_REWARD:
            reward = checked_reward(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        return obs, reward, terminated, truncated, info if isinstance(info, dict) else {}

    def close(self) -> None:
        close(self.env)


@watched("the env's close")
def close(env: Env) -> None:
    """Close `env`, and raise an EnvError if that fails."""
    try:
        env.close()
    except EnvError:
        raise
    except (Exception, SystemExit) as error:
        raise EnvError(
            f"the env's close raised {located(error)}. rayirl makes and closes several copies, "
            "some of which it never resets."
        ) from error


@contextmanager
def closing(env: Env) -> Iterator[Env]:
    """Close `env` after the block. If both the block and closing raise, the block's error wins."""
    try:
        yield env
    except BaseException:
        with suppress(EnvError):
            close(env)
        raise
    close(env)


def copied(value: Any) -> Any:
    """Return a copy of nested arrays and containers. Unlike `deepcopy`, it shares other objects."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        value = copy(value)
        value.update({name: copied(item) for name, item in value.items()})
    elif type(value) in (list, tuple, set):
        return type(value)(map(copied, value))
    return value


def checked_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    """Return the (observation, info) that `reset` gave, or raise an EnvError if it is not that."""
    if not (_has_length(result, 2) and isinstance(result[1], dict | None)):
        raise EnvError(
            f"the env's reset must return (observation, info), and it gave {_repr(result)}. The "
            f"old Gym API returned the observation alone. Write {RESET_SIGNATURE}."
        )
    return result[0], result[1] or {}


def checked_step(result: Any) -> Any:
    """Return what `step` gave, or raise an EnvError unless it is five values."""
    if not _has_length(result, 5):
        old = "four values, as in the old Gym API. Split `done` into terminated and truncated"
        raise EnvError(
            "the env's step must return (observation, reward, terminated, truncated, info), and "
            f"it gave {old if _has_length(result, 4) else _repr(result)}."
        )
    return result


def checked_reward(reward: Any) -> float:
    """Return `reward` as a finite float, or raise an EnvError. It may be a one-element array."""
    try:
        value = float(np.asarray(reward).item() if isinstance(reward, _ARRAYS) else reward)
    except (TypeError, ValueError, RuntimeError):
        problem = "which is not a number"
        if isinstance(reward, _ARRAYS | dict):
            problem += ": a vector reward needs a wrapper that sums or weighs its entries"
        raise EnvError(f"the env gave a reward of {_repr(reward)}, {problem}.") from None
    if not math.isfinite(value):
        raise EnvError(f"the env gave a reward of {'NaN' if math.isnan(value) else value}.")
    if abs(value) > MAX_REWARD:
        raise EnvError(f"the env gave a reward of {value:g}, too large for float32. Scale it down.")
    return value


def _action_cast(space: Space, int_actions: bool) -> Callable[[Any], Any]:
    """Return a function that copies an action and casts it to the type of the space's samples."""
    if isinstance(space, Discrete):
        return int if int_actions else np.dtype(space.dtype).type
    if isinstance(space, Box) and np.dtype(space.dtype).kind == "f":
        return lambda action: np.array(action, space.dtype).reshape(space.shape)
    return copied


def _flag(name: str, value: Any) -> bool:
    """Return `terminated` or `truncated` as a bool. It may be a one-element array."""
    if isinstance(value, (np.bool_, int)):
        return bool(value)
    if isinstance(value, dict | str) or np.size(value) != 1:
        raise EnvError(f"the env gave {_repr(value)} for {name}, which must be True or False.")
    return bool(np.asarray(value).item())


def _has_length(result: Any, length: int) -> bool:
    return isinstance(result, (tuple, list)) and len(result) == length


def _repr(value: Any) -> str:
    """Return an abbreviated repr for a message."""
    return reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value)
