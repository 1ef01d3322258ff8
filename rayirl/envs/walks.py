"""Random play that repeats from its seed, and that names the line at which an env raises."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rayirl.envs.conforming import PORT_RESET, checked_reset, checked_step, copied
from rayirl.envs.learnt_reward import ENV_REWARD
from rayirl.envs.origins import located
from rayirl.envs.watchdog import watched
from rayirl.envs.wrapping import layers
from rayirl.errors import EnvError

STEPS = 16
"""Of a walk that checks an env. No copy of a sound env takes more than three."""


class Seen(NamedTuple):
    """What a step gave, or a reset, which has no reward."""

    obs: Any
    reward: Any = None
    ended: bool = False
    env_reward: Any = None
    """What evaluation counts in place of the reward."""


def random_walk(env: gymnasium.Env[Any, Any], seed: int, steps: int) -> Iterator[Seen]:
    """The results of `steps` random actions, and of the resets before and between them.

    Many envs draw from a global generator in place of `np_random`, so each call seeds those too.
    Walk within `keeping_global_generators`.
    """
    actions, ended = deepcopy(env.action_space), True
    actions.seed(seed)
    for number in range(seed * steps, (seed + 1) * steps):
        if ended:
            reset = partial(env.reset, seed=number)
            yield Seen(copied(checked_reset(_called(env, "reset", reset, 2 * number))[0]))
        step = partial(env.step, action := actions.sample())
        result = _called(env, f"step({action!r})", step, 2 * number + 1)
        obs, reward, terminated, truncated, info = checked_step(result)
        ended = bool(np.any(terminated) or np.any(truncated))
        own = info.get(ENV_REWARD, reward) if isinstance(info, dict) else reward
        yield Seen(copied(obs), reward, ended, own)


@watched("the env")
def _called(env: gymnasium.Env[Any, Any], name: str, call: Callable[[], Any], seed: int) -> Any:
    try:
        _seed_global_generators(seed)
        return call()
    except EnvError:
        raise
    except (Exception, SystemExit) as error:
        problem = f"the env's {name} raised {located(error)}."
        if name == "reset" and "reset() got an unexpected keyword" in str(error):
            problem += f" That is the old Gym API. Write {PORT_RESET}."
        elif "unpack" in str(error):
            _check_results(env)
        raise EnvError(problem) from error


def _check_results(env: gymnasium.Env[Any, Any]) -> None:
    """Raise an EnvError for the first layer that returns too few values for the one outside it."""
    for layer in [env.unwrapped, *reversed(list(layers(env)))]:
        try:
            checked_reset(layer.reset(seed=0))
            checked_step(layer.step(layer.action_space.sample()))
        except EnvError as error:
            raise EnvError(f"in {type(layer).__name__}, {error}") from None
        except Exception:
            return


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Put the states of Python's, NumPy's and torch's global generators back afterwards."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
