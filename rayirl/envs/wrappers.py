"""Wrappers for experiment files, where Gymnasium has none that a file can describe."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rayirl.errors import InputError


class BoundAction(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Narrows a Box of actions to `low` and `high`: each a number, or a list with one per entry."""

    def __init__(self, env: gymnasium.Env[Any, Any], low: Any, high: Any) -> None:
        super().__init__(env)
        if not isinstance(space := env.action_space, Box):
            raise InputError(f"BoundAction needs a Box of actions, and the env's are {space}.")
        low, high = (
            np.clip(end, space.low, space.high).astype(space.low.dtype) for end in (low, high)
        )
        self.action_space = Box(low, high, dtype=space.low.dtype.type)
