"""An env with a rare, large outcome that the mean return does not show."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

NOISE = 0.5
"""The standard deviation of the Gaussian noise on every reward."""


class Plant(gymnasium.Env[np.ndarray, int]):
    """Action 0 earns 1 a step. Action 1 averages 2, and adds `outcome` with probability `chance`.

    By default action 1 earns 3, and loses 100 once in a hundred steps. Every reward has Gaussian
    noise. An observation is the fraction of the episode's `steps` that have elapsed, and two
    irrelevant random numbers.
    """

    def __init__(self, chance: float = 0.01, outcome: float = -100.0, steps: int = 5) -> None:
        self.observation_space, self.action_space = Box(0, 1, (3,)), Discrete(2)
        self.chance, self.outcome, self.steps = chance, outcome, steps
        self.elapsed = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.elapsed = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.elapsed += 1
        reward = self.np_random.normal(1, NOISE)
        if action:
            reward += 1 + self.outcome * ((self.np_random.random() < self.chance) - self.chance)
        return self._observation(), reward, self.elapsed >= self.steps, False, {}

    def _observation(self) -> np.ndarray:
        return np.array([self.elapsed / self.steps, *self.np_random.random(2)], np.float32)
