"""A maze with continuous actions, whose wall can be moved to test how a reward transfers."""

from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rayirl.errors import InputError

START, GOAL = np.array([0, -0.6]), np.array([0, 0.6])
SPEED, WALL_END = 0.1, 0.4


class PointMaze(gymnasium.Env[np.ndarray, np.ndarray]):
    """A point in a square that must go round a wall to a goal, after Fu et al. (2018).

    An observation is the position, and an action the velocity. The reward is minus the distance to
    the goal. The wall lies along y = 0, and leaves a `gap` at one side. A blocked point slides.
    Episodes start below the wall, up to `spread` to either side of the middle.
    """

    def __init__(self, gap: Literal["left", "right"] = "right", spread: float = 0.9) -> None:
        if gap not in ("left", "right"):
            raise InputError(f"gap is left or right, not {gap!r}.")
        self.observation_space, self.action_space = Box(-1, 1, (2,)), Box(-1, 1, (2,))
        self.side, self.spread = 1 if gap == "right" else -1, min(spread, 1)
        self.position = START.astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        offset = self.np_random.uniform(-1, 1, 2) * [self.spread, 0.2]
        self.position = (START + offset).astype(np.float32)
        return self.position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        x, y = (self.position + SPEED * np.clip(action, -1, 1)).clip(-1, 1).astype(np.float32)
        if (y > 0) != (self.position[1] > 0) and self.side * x < WALL_END:
            y = self.position[1]
        self.position = np.array([x, y])
        return self.position.copy(), -float(np.linalg.norm(self.position - GOAL)), False, False, {}
