"""The gridworld of the thesis (chapter 3), and coordinates for any env on a grid."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


class Gridworld(gymnasium.Env[int, int]):
    """From the top left to the bottom right, by up, right, down and left. Each move costs 1.

    Entering one of the `pits`, given as [row, column], costs `pit_cost` and ends the episode.
    """

    def __init__(self, size: int = 5, pits: Sequence[Sequence[int]] = (), pit_cost: float = 50):
        if not 2 <= size <= 64:
            raise ValueError("size must be from 2 to 64")
        self.shape = (size, size)
        self.observation_space, self.action_space = Discrete(size * size), Discrete(len(MOVES))
        ends = {int(np.ravel_multi_index(tuple(pit), self.shape)): -pit_cost for pit in pits}
        ends[size * size - 1] = -1
        self.P: dict[int, dict[int, list[tuple[float, int, float, bool]]]] = {}
        for state, (row, column) in enumerate(np.ndindex(self.shape)):
            places = [(row + down, column + right) for down, right in MOVES]
            after = [int(np.ravel_multi_index(place, self.shape, mode="clip")) for place in places]
            self.P[state] = {
                action: [(1.0, to, float(ends.get(to, -1)), to in ends)]
                for action, to in enumerate(after)
            }
        self.state = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        ((_, self.state, reward, terminated),) = self.P[self.state][int(action)]
        return self.state, reward, terminated, False, {}


class RowCol(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Gives a grid's cell as (row, column), in place of its number."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        shape = grid_shape(env)
        if shape is None:
            raise ValueError("the env has no `shape`, or `nrow` and `ncol`, that fits its states")
        self.columns = shape[1]
        self.observation_space = Box(0, np.array(shape, np.float32) - 1, dtype=np.float32)

    def observation(self, observation: int) -> np.ndarray:
        return np.array(divmod(observation, self.columns), np.float32)


def grid_shape(env: gymnasium.Env[Any, Any]) -> tuple[int, int] | None:
    """Rows and columns, where the states of the bare env number the cells of a grid."""
    bare: Any = env.unwrapped
    shape = getattr(bare, "shape", None) or (getattr(bare, "nrow", 0), getattr(bare, "ncol", 0))
    fits = np.shape(shape) == (2,) and np.prod(shape) > 0
    states = bare.observation_space
    numbered = (
        fits and isinstance(states, Discrete) and (states.start, states.n) == (0, np.prod(shape))
    )
    return (shape[0], shape[1]) if numbered else None
