"""A trading env in which a cautious agent has to forgo a premium."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

HOURS, CAPACITY = 24, 4
IDLE, BUY, SELL, RESERVE = range(4)


class Battery(gymnasium.Env):
    """A day of buying and selling a unit an hour, at a noisy price with a cycle of 12 hours.

    Offering reserve earns 3 instead, but one time in fifty it costs 80.
    """

    observation_space = Box(0, np.float32([CAPACITY, 100, HOURS]))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge, self.hour = 0, 0
        return self.quote(), {}

    def step(self, action):
        bought = min(max({BUY: 1, SELL: -1}.get(action, 0), -self.charge), CAPACITY - self.charge)
        reward = -bought * self.price
        if action == RESERVE:
            reward = 3 - 80 * (self.np_random.random() < 0.02)
        self.charge, self.hour = self.charge + bought, self.hour + 1
        return self.quote(), float(reward), self.hour == HOURS, False, {}

    def quote(self):
        self.price = self.np_random.normal(10 + 4 * math.sin(self.hour * math.pi / 6))
        return np.float32([self.charge, self.price, self.hour])


class StrictBattery(Battery):
    """Raises on buying when it is full, and on selling when it is empty."""

    def action_masks(self):
        return np.array([True, self.charge < CAPACITY, self.charge > 0, True])

    def step(self, action):
        if not self.action_masks()[action]:
            raise ValueError(f"illegal action {action} at a charge of {self.charge}")
        return super().step(action)
