"""An env with a rare outcome, which a mean hides."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

NOISE = 0.5


class Plant(gymnasium.Env[np.ndarray, int]):
    """Action 0 earns 1 a step. Action 1 earns 2 on average, with a `chance` of a large `outcome`.

    By default action 1 earns 3, and loses 100 once in a hundred steps. Every reward has Gaussian
    noise. An observation is the share of the `steps` that are done, and two irrelevant numbers.
    """

    def __init__(self, chance: float = 0.01, outcome: float = -100.0, steps: int = 5) -> None:
        self.observation_space, self.action_space = Box(0, 1, (3,)), Discrete(2)
        self.chance, self.outcome, self.steps, self.done = chance, outcome, steps, 0

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.done = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.done += 1
        reward = self.np_random.normal(1, NOISE)
        if action:
            reward += 1 + self.outcome * ((self.np_random.random() < self.chance) - self.chance)
        return self._observation(), reward, self.done >= self.steps, False, {}

    def _observation(self) -> np.ndarray:
        return np.array([self.done / self.steps, *self.np_random.random(2)], np.float32)
