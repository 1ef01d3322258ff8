"""Envs with a rare, large outcome that the mean return does not show."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

NOISE = 0.5
"""The standard deviation of the Gaussian noise on every reward."""


class Plant(gymnasium.Env[np.ndarray, Any]):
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

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.elapsed += 1
        reward = self._reward(action)
        return self._observation(), reward, self.elapsed >= self.steps, False, {}

    def _reward(self, action: Any) -> float:
        reward = self.np_random.normal(1, NOISE)
        if action:
            reward += 1 + self.outcome * ((self.np_random.random() < self.chance) - self.chance)
        return reward

    def _observation(self) -> np.ndarray:
        return np.array([self.elapsed / self.steps, *self.np_random.random(2)], np.float32)


class Throttle(Plant):
    """A Plant with a continuous action a from 0 to 2, and a rare loss that grows with it.

    A step earns 2 a, and adds `outcome` * a^2 with probability `chance`. By default the mean is
    highest at a = 5 / 3, and a step's CVaR at 0.1 near a = 1 / 3.
    """

    def __init__(self, chance: float = 0.02, outcome: float = -30.0, steps: int = 3) -> None:
        super().__init__(chance, outcome, steps)
        self.action_space = Box(0, 2, (1,))

    def _reward(self, action: np.ndarray) -> float:
        a, is_hit = float(action[0]), self.np_random.random() < self.chance
        return self.np_random.normal(2 * a, NOISE) + self.outcome * a**2 * is_hit
