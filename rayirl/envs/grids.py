"""A gridworld, and a wrapper that gives (row, column) observations for any env on a grid."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


class Gridworld(gymnasium.Env[int, int]):
    """The thesis's gridworld (chapter 3): go from the top left cell to the bottom right one.

    The actions are up, right, down and left, and each has a reward of -1. Entering one of the
    `pits`, given as [row, column], costs `pit_cost` and ends the episode.
    """

    def __init__(self, size: int = 5, pits: Sequence[Sequence[int]] = (), pit_cost: float = 50):
        if not 2 <= size <= 64:
            raise ValueError("size must be from 2 to 64")
        self.shape = (size, size)
        self.observation_space, self.action_space = Discrete(size * size), Discrete(len(MOVES))
        terminal = {int(np.ravel_multi_index(tuple(pit), self.shape)): -pit_cost for pit in pits}
        terminal[size * size - 1] = -1
        self.P: dict[int, dict[int, list[tuple[float, int, float, bool]]]] = {}
        for state, (row, column) in enumerate(np.ndindex(self.shape)):
            cells = [(row + down, column + right) for down, right in MOVES]
            targets = [int(np.ravel_multi_index(cell, self.shape, mode="clip")) for cell in cells]
            self.P[state] = {
                action: [(1.0, to, float(terminal.get(to, -1)), to in terminal)]
                for action, to in enumerate(targets)
            }
        self.state = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        ((_, self.state, reward, terminated),) = self.P[self.state][int(action)]
        return self.state, reward, terminated, False, {}


class RowCol(gymnasium.ObservationWrapper):
    """Replaces the index of a grid's cell by its (row, column) as the observation."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        shape = grid_shape(env)
        if shape is None:
            raise ValueError("the env has no `shape`, or `nrow` and `ncol`, that fits its states")
        self.columns = shape[1]
        self.observation_space = Box(0, np.array(shape, np.float32) - 1, dtype=np.float32)

    def observation(self, observation: int) -> np.ndarray:
        return np.array(divmod(observation, self.columns), np.float32)


def grid_shape(env: gymnasium.Env) -> tuple[int, int] | None:
    """Return (rows, columns) if the unwrapped env's states index a grid's cells, or else None."""
    bare: Any = env.unwrapped
    shape = getattr(bare, "shape", None) or (getattr(bare, "nrow", 0), getattr(bare, "ncol", 0))
    states = bare.observation_space
    if np.shape(shape) != (2,) or not isinstance(states, Discrete):
        return None
    return (shape[0], shape[1]) if (states.start, states.n) == (0, np.prod(shape)) else None
