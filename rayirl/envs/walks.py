"""Seeded random play of an env, with errors that name the line at which the env raised."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env

from rayirl.envs.conforming import RESET_SIGNATURE, checked_reset, checked_step, copied
from rayirl.envs.learnt_reward import ENV_REWARD
from rayirl.envs.masks import MASK, sample_action
from rayirl.envs.origins import located
from rayirl.envs.watchdog import watched
from rayirl.envs.wrapping import layers
from rayirl.errors import EnvError


class TimeStep(NamedTuple):
    """The result of a step, or of a reset, which has no reward."""

    obs: Any
    reward: Any = None
    done: bool = False
    env_reward: Any = None
    """The reward that evaluation counts: `info[ENV_REWARD]` if present, or else `reward`."""
    info: dict[str, Any] = {}


def random_walk(env: Env, seed: int, steps: int) -> Iterator[TimeStep]:
    """Take `steps` random legal actions, and yield the result of each step and each reset.

    Many envs sample from a global generator instead of `np_random`, so those are seeded before
    every call. Use this within `preserving_global_rngs`.
    """
    actions, done = deepcopy(env.action_space), True
    actions.seed(seed)
    for number in range(seed * steps, (seed + 1) * steps):
        if done:
            reset = partial(env.reset, seed=number)
            obs, info = checked_reset(_call(env, "reset", reset, 2 * number))
            yield TimeStep(copied(obs), info=info)
        step = partial(env.step, action := sample_action(actions, info.get(MASK)))
        result = _call(env, f"step({action!r})", step, 2 * number + 1)
        obs, reward, terminated, truncated, info = checked_step(result)
        done = bool(np.any(terminated) or np.any(truncated))
        info = info if isinstance(info, dict) else {}
        yield TimeStep(copied(obs), reward, done, info.get(ENV_REWARD, reward), info)


@watched("the env")
def _call(env: Env, name: str, call: Callable[[], Any], seed: int) -> Any:
    """Seed the global generators and run `call`, turning any exception into an EnvError."""
    try:
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
        return call()
    except EnvError:
        raise
    except (Exception, SystemExit) as error:
        problem = f"the env's {name} raised {located(error)}."
        if name == "reset" and "reset() got an unexpected keyword" in str(error):
            problem += f" That is the old Gym API. Write {RESET_SIGNATURE}."
        elif "unpack" in str(error):
            _check_results(env)
        raise EnvError(problem) from error


def _check_results(env: Env) -> None:
    """Raise an EnvError naming the innermost layer whose reset or step returns the wrong tuple."""
    for layer in [env.unwrapped, *reversed(list(layers(env)))]:
        try:
            checked_reset(layer.reset(seed=0))
            checked_step(layer.step(layer.action_space.sample()))
        except EnvError as error:
            raise EnvError(f"in {type(layer).__name__}, {error}") from None
        except Exception:
            return


@contextmanager
def preserving_global_rngs() -> Iterator[None]:
    """Restore the states of Python's, NumPy's and torch's global generators after the block."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield
