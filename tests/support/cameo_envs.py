"""Envs and descriptors with a known number of behaviours, hidden under several kinds of noise."""

import gymnasium
import numpy as np
from cameo_searches import task_of
from gymnasium import spaces

UNSEEDED = {"rng": np.random.default_rng(0)}
"""The source of the noise that the seed of `reset` does not control."""


class Doors(gymnasium.Env):
    """Choose one of three doors and stay behind it. Doors 0 and 1 pay 1 and 0.8 a step.

    An observation is the door (-1 before the choice) and a random number. With `seeded` false that
    number ignores the seed of `reset`, so that no two policies see the same ones.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, seeded=True, resampled=True, reward_noise=0.0):
        self.seeded, self.resampled, self.reward_noise = seeded, resampled, reward_noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = self.np_random if self.seeded else UNSEEDED["rng"]
        self.door, self.steps, self.noise = -1, 0, self.rng.normal()
        return np.float32([self.door, 0]), {}

    def step(self, action):
        self.door = action if self.door < 0 else self.door
        self.steps += 1
        if self.resampled:
            self.noise = self.rng.normal()
        reward = (1, 0.8, -1)[self.door] + self.reward_noise * self.rng.normal()
        return np.float32([self.door, self.noise]), reward, self.steps == 3, False, {}


class LateCoin(gymnasium.Env):
    """Twelve steps to the right end on one of two cells at random. Any other step ends at once."""

    observation_space = spaces.Discrete(14)
    action_space = spaces.Discrete(2)

    def __init__(self, seeded=True):
        self.seeded = seeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position += action
        if self.position == 12:
            self.position += int((self.np_random if self.seeded else UNSEEDED["rng"]).integers(2))
        return self.position, float(action), self.position >= 12 or not action, False, {}


def door(observations, actions):
    return observations[-1, 0]


def last_noise(observations, actions):
    return observations[-1, 1]


def own_noise(observations, actions):
    return UNSEEDED["rng"].normal()


def doors(config, **params):
    return task_of(f"{__name__}:Doors", config, success_return=2, max_steps=3, chains=32, **params)


def of_functions(*names):
    return {"descriptors": [f"{__name__}:{name}" for name in names]}
