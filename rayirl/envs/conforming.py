"""A wrapper that gives an env the types that Gymnasium would, and its callers plain types."""

import math
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from rayirl.envs.origins import located
from rayirl.envs.watchdog import watched
from rayirl.errors import EnvError

Step = tuple[Any, float, bool, bool, dict[str, Any]]
PORT_RESET = "def reset(self, *, seed=None, options=None), which returns (observation, info)"
LARGEST_REWARD = float(np.finfo(np.float32).max)
_ARRAYS = np.ndarray | list | tuple


class Conforming(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Passes actions typed as `action_space.sample()` types them, and returns a float and bools.

    Actions and observations are copied, since an env may write into either.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], int_actions: bool = False) -> None:
        super().__init__(env)
        is_plain = int_actions and isinstance(env.action_space, Discrete)
        self._typed = int if is_plain else _typing_of(env.action_space)

    @watched("the env's reset")
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        more = {} if options is None else {"options": options}  # A wrapper may take a seed alone.
        try:
            result = self.env.reset(seed=None if seed is None else int(seed), **more)
        except SystemExit as error:
            raise _exit_in("reset", error) from error
        obs, info = checked_reset(result)
        return copied(obs), info

    @watched("the env's step")
    def step(self, action: Any) -> Step:
        try:
            result = self.env.step(self._typed(action))
        except SystemExit as error:
            raise _exit_in("step", error) from error
        if type(result) is not tuple or len(result) != 5:  # Tests are inline, for speed.
            checked_step(result)
        obs, reward, terminated, truncated, info = result
        obs = obs.copy() if type(obs) is np.ndarray else copied(obs)
        if type(reward) is not float or not abs(reward) <= LARGEST_REWARD:
            reward = checked_reward(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        return obs, reward, terminated, truncated, info if isinstance(info, dict) else {}

    def close(self) -> None:
        close(self.env)


@watched("the env's close")
def close(env: gymnasium.Env[Any, Any]) -> None:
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
def closing(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    """Close `env` after the block. An error of the block's comes before one of closing."""
    try:
        yield env
    except BaseException:
        with suppress(EnvError):
            close(env)
        raise
    close(env)


def is_sigterm(error: BaseException) -> bool:
    """Whether it is the SystemExit by which Ray ends a worker, as before a pre-emption."""
    return hasattr(error, "ray_terminate_msg")


def _exit_in(method: str, error: SystemExit) -> BaseException:
    return error if is_sigterm(error) else EnvError(f"the env's {method} raised {located(error)}.")


class CopyObservations(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Goes under wrappers that keep observations, in case the env writes them into one array."""

    def observation(self, observation: Any) -> Any:
        return copied(observation)


def copied(value: Any) -> Any:
    """A copy of nested arrays and containers. Unlike `deepcopy`, it shares other objects."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        value = copy(value)
        value.update({name: copied(item) for name, item in value.items()})
    elif type(value) in (list, tuple, set):
        return type(value)(map(copied, value))
    return value


def checked_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (_has_length(result, 2) and isinstance(result[1], dict | None)):
        raise EnvError(
            f"the env's reset must return (observation, info), and it gave {_shown(result)}. The "
            f"old Gym API returned the observation alone. Write {PORT_RESET}."
        )
    return result[0], result[1] or {}


def checked_step(result: Any) -> Any:
    if not _has_length(result, 5):
        old = "four values, as in the old Gym API. Split `done` into terminated and truncated"
        raise EnvError(
            "the env's step must return (observation, reward, terminated, truncated, info), and "
            f"it gave {old if _has_length(result, 4) else _shown(result)}."
        )
    return result


def checked_reward(reward: Any) -> float:
    """`reward` as a finite float. An array or a list may hold it."""
    try:
        value = float(np.asarray(reward).item() if isinstance(reward, _ARRAYS) else reward)
    except (TypeError, ValueError, RuntimeError):
        problem = "which is not a number"
        if isinstance(reward, _ARRAYS | dict):
            problem += ": a vector reward needs a wrapper that sums or weighs its entries"
        raise EnvError(f"the env gave a reward of {_shown(reward)}, {problem}.") from None
    if not math.isfinite(value):
        raise EnvError(f"the env gave a reward of {'NaN' if math.isnan(value) else value}.")
    if abs(value) > LARGEST_REWARD:
        raise EnvError(f"the env gave a reward of {value:g}, too large for float32. Scale it down.")
    return value


def _typing_of(space: Any) -> Callable[[Any], Any]:
    """A function that copies an action into the type of the samples of `space`."""
    if isinstance(space, Discrete):
        return np.dtype(space.dtype).type
    if isinstance(space, Box) and np.dtype(space.dtype).kind == "f":
        return lambda action: np.array(action, space.dtype).reshape(space.shape)
    return copied


def _flag(name: str, value: Any) -> bool:
    if isinstance(value, (np.bool_, int)):
        return bool(value)
    if isinstance(value, dict | str) or np.size(value) != 1:
        raise EnvError(f"the env gave {_shown(value)} for {name}, which must be True or False.")
    return bool(np.asarray(value).item())


def _has_length(result: Any, length: int) -> bool:
    return isinstance(result, (tuple, list)) and len(result) == length


def _shown(value: Any) -> str:
    return reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value)
