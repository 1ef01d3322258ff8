"""Envs that render, or fail to, in different ways."""

import ctypes

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import DependencyNotInstalled


class Ledger(gymnasium.Env):
    """Pays 1, 2, 3 and so on. It does not render, and its keys are awkward in a spreadsheet."""

    action_space = spaces.Discrete(2, start=5)
    observation_space = spaces.Dict(
        {
            "=cmd()": spaces.Box(0, 9_999, ()),
            "reward": spaces.Discrete(2, start=-1),
            "température": spaces.Box(-1, 1, (2,)),
            "view": spaces.Box(0, 255, (8, 8, 3), np.uint8),
        }
    )

    def __init__(self, length=3):
        self.length = length

    def show(self):
        view, heat = np.zeros((8, 8, 3), np.uint8), np.float32([0.1, -0.5])
        return {"=cmd()": np.float32(self.t), "reward": -1, "température": heat, "view": view}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {"action_mask": [0, 1]}

    def step(self, action):
        self.t += 1
        return self.show(), self.t, self.t == self.length, False, {"action_mask": [1, 0]}


class Painted(Ledger):
    """Takes no `render_mode`, and draws fractions: black, and red once the episode has ended."""

    def __init__(self, length=3, fault=None):
        self.length, self.fault = length, fault

    def render(self):
        if self.fault == "raise" and self.t == 2:
            raise RuntimeError("no paint")
        if self.fault == "pygame":
            raise DependencyNotInstalled("pygame is not installed")
        if self.fault == "crash":
            ctypes.string_at(0)
        if self.fault == "noise":
            return np.random.default_rng(self.t).integers(256, size=(400, 400, 3))
        return np.full((10, 20, 3), [float(self.t == self.length), 0, 0])
