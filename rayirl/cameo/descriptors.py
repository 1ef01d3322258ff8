"""Parsing and validation of the names in `params.descriptors`."""

import re
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError

MAX_DESCRIPTORS = 6

Bounds = tuple[float, float]
Function = Callable[[np.ndarray, np.ndarray], ArrayLike]
"""Maps an episode's observations [T, width] and actions [T] or [T, A] to one number."""


def summary_column(name: str, width: int, action_columns: int) -> int:
    """Return the column of `Outcomes.sums` whose mean over steps is this built-in descriptor."""
    blocks = {"obs": (0, width), "abs_obs": (width, width), "action": (2 * width, action_columns)}
    if found := re.fullmatch(r"mean_(obs|abs_obs|action)(?:_(\d{1,9}))?", name):
        (first, count), entry = blocks[found[1]], int(found[2] or 0)
        if entry < count:
            return first + entry
    of_actions = f"mean_action_I with I below {action_columns}, " if action_columns else ""
    raise InputError(
        f"use mean_obs_I or mean_abs_obs_I with I below {width}, {of_actions}or module:function."
    )


def find_function(name: str, env_spec: EnvSpec) -> Function:
    """Import the user's descriptor that `name` gives as module:function."""
    function = env_spec.find(name, ())
    if not callable(function):
        raise InputError(f"{name} is not a function.")
    return function


def check_descriptors(
    descriptors: Mapping[str, Bounds | None], env_spec: EnvSpec, width: int, action_columns: int
) -> None:
    """Raise an InputError for too many descriptors, an unknown name or reversed bounds."""
    key = ("params", "descriptors")
    if len(descriptors) > MAX_DESCRIPTORS:
        raise InputError(f"give at most {MAX_DESCRIPTORS}.", key)
    for name, bounds in descriptors.items():
        try:
            if bounds and bounds[0] >= bounds[1]:
                raise InputError("give [low, high], with low below high.")
            if ":" in name:
                find_function(name, env_spec)
            else:
                summary_column(name, width, action_columns)
        except InputError as error:
            raise error.under(*key, name) from None
