"""A sample env: order stock each day, before its demand is known."""

import gymnasium
import numpy as np

CAPACITY, PRICE, COST, DELIVERY, STORAGE = 20, 3.0, 1.0, 4.0, 0.1


class Inventory(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, CAPACITY, (1,))
    action_space = gymnasium.spaces.Discrete(4)  # Order 0, 5, 10 or 15 items.

    def __init__(self, mean_demand=3):
        self.mean_demand = mean_demand

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 0
        return np.array([self.stock], np.float32), {}

    def step(self, action):
        ordered = 5 * action
        self.stock = min(self.stock + ordered, CAPACITY)
        sold = min(self.stock, self.np_random.poisson(self.mean_demand))
        self.stock -= sold
        profit = PRICE * sold - COST * ordered - DELIVERY * (ordered > 0) - STORAGE * self.stock
        return np.array([self.stock], np.float32), profit, False, False, {}
