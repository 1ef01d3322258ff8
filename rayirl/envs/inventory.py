"""A sample env: order stock each day, before its demand is known."""

from typing import Any

import gymnasium
import numpy as np

CAPACITY, PRICE, COST, DELIVERY, STORAGE = 20, 3.0, 1.0, 4.0, 0.1


class Inventory(gymnasium.Env):
    def __init__(self, mean_demand: float = 3) -> None:
        self.mean_demand = mean_demand
        self.observation_space = gymnasium.spaces.Box(0, CAPACITY, (1,))
        self.action_space = gymnasium.spaces.Discrete(4)  # Order 0, 5, 10 or 15 items.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.stock = 0
        return np.array([self.stock], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        ordered = 5 * action
        self.stock = min(self.stock + ordered, CAPACITY)
        sold = min(self.stock, self.np_random.poisson(self.mean_demand))
        self.stock -= sold
        profit = PRICE * sold - COST * ordered - DELIVERY * (ordered > 0) - STORAGE * self.stock
        return np.array([self.stock], np.float32), profit, False, False, {}
