"""What an env gives, checked, so that a fault is blamed on the env."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from rayirl.envs.encoding import Encoding
from rayirl.envs.recipe import EnvRecipe
from rayirl.errors import EnvError, InputError


def check_env(recipe: EnvRecipe) -> list[str]:
    """Make and step the env once. Raises where it is unusable, and returns notes for its user."""
    with recipe.make() as env:
        check_api(env)
    return []


def check_api(env: gymnasium.Env[Any, Any]) -> None:
    """Envs written for the old Gym fail in obscure ways, so try the bare env's first step."""
    started: Any = env.unwrapped.reset(seed=0)
    if not (isinstance(started, tuple) and len(started) == 2 and isinstance(started[1], dict)):
        raise EnvError("the env's reset must return (observation, info).")
    env.unwrapped.action_space.seed(0)
    stepped: Any = env.unwrapped.step(env.unwrapped.action_space.sample())
    if not (isinstance(stepped, tuple) and len(stepped) == 5):
        raise EnvError(
            "the env's step must return (observation, reward, terminated, truncated, info)."
        )


def checked_reward(reward: Any) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise EnvError(f"the env gave a reward of {reward!r}, which is not a number.") from None
    if not math.isfinite(value):
        raise EnvError(f"the env gave a reward of {'NaN' if math.isnan(value) else value}.")
    return value


def checked_rows(encoding: Encoding, observations: Sequence[Any]) -> np.ndarray:
    try:
        return encoding.encode(observations)
    except InputError as error:
        raise EnvError(f"the env's {error}") from None
