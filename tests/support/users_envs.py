"""Envs with masks, joint actions, images and metrics, and networks, as users write them."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Vault(gymnasium.Env):
    """Two steps. Action 2 pays 10 and is legal only in state 1; action 1 always pays 1.

    The first state is 0 or 1, and the second is 2, so the best returns are 2 and 11. A bootstrap
    that ignores the mask would learn whatever the untrained action 2 predicts in state 2.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, source="info", fault=None):
        self.source, self.fault = source, fault
        self.observation_space = spaces.Discrete(3)
        if source == "obs":
            mask = spaces.MultiBinary(3)
            self.observation_space = spaces.Dict(state=spaces.Discrete(3), action_mask=mask)
        if source == "method":
            self.action_masks = self.mask

    def mask(self):
        faults = {"empty": [0, 0, 0], "short": [1, 1], "indices": [0, 1, 2]}
        return np.int8(faults.get(self.fault, [1, 1, self.state == 1]))

    def show(self):
        obs = {"state": self.state, "action_mask": self.mask()}
        return obs if self.source == "obs" else self.state

    def info(self):
        return {"action_mask": self.mask()} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.show(), self.info()

    def step(self, action):
        if action == 2 and self.state != 1:
            raise ValueError("illegal action")
        done, self.state = self.state == 2, 2
        # Like many games, it gives no mask once the episode is over.
        return self.show(), [0, 1, 10][action], done, False, {} if done else self.info()


class Knobs(gymnasium.Env):
    """Shows a setting of the knobs, and pays 1 for each knob that is turned to it."""

    def __init__(self, sizes=(2, 3), start=(0, 5), binary=0, locked=False):
        space = spaces.MultiBinary(binary) if binary else spaces.MultiDiscrete(sizes, start=start)
        self.action_space = self.observation_space = space
        if locked:  # The second knob cannot take its last value.
            self.action_masks = lambda: [True, True, True, True, False]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.wanted = self.observation_space.sample()
        return self.wanted, {}

    def step(self, action):
        assert action in self.action_space
        assert not (hasattr(self, "action_masks") and action[1] == 7)
        return self.wanted, float(np.sum(action == self.wanted)), True, False, {}


class Lights(gymnasium.Env):
    """A colour image shows a light on the left or right, and `flip` says which side pays."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (8, 10, 3), np.uint8), flip=spaces.Box(0, 1e3, (1,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, flip = self.np_random.integers(2, size=2)
        camera = np.zeros((8, 10, 3), np.uint8)
        camera[self.np_random.integers(8), 1 + 7 * side, 1] = 255
        self.obs, self.right = {"camera": camera, "flip": np.float32([1e3 * flip])}, side ^ flip
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.right), True, False, {}


class Errand(gymnasium.Env):
    """Four steps. Action 1 costs 2 and pays 1, and the errand succeeds if it is never taken."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.spent = 0
        return 0, {}

    def step(self, action):
        self.time, self.spent = self.time + 1, self.spent + 2 * action
        info = {"cost": 2 * action, "spent": self.spent, "place": "home"}
        done = self.time == 4
        info |= {"is_success": not self.spent} if done else {}
        return self.time, float(action), done, False, info


class Encoder(nn.Module):
    """It has all that a plain MLP lacks: noise, statistics, and frozen and unused weights."""

    def __init__(self, observation_space, width=16):
        super().__init__()
        frozen = nn.Linear(observation_space.shape[0], width).requires_grad_(False)
        layers = [frozen, nn.Linear(width, width), nn.BatchNorm1d(width), nn.Dropout(0.05)]
        self.network, self.unused = nn.Sequential(*layers), nn.Linear(1, 1)

    def forward(self, obs):
        return self.network(obs)


class Spy(nn.Module):
    """Keeps its last input, and flattens it."""

    def forward(self, obs):
        self.seen = obs
        leaves = obs.values() if isinstance(obs, dict) else [obs]
        return torch.cat([leaf.flatten(1) for leaf in leaves], 1)


class Unflattened(nn.Module):
    def forward(self, obs):
        return obs[:, :, None]


class Squeezed(nn.Module):
    def forward(self, obs):
        return obs.squeeze()


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequencies = torch.randn(4, 8)

    def forward(self, obs):
        return (obs @ self.frequencies).sin()


class Rescaled(nn.Module):
    def __init__(self, observation_space=None):
        super().__init__()
        self.low, self.high = map(torch.tensor, (observation_space.low, observation_space.high))

    def forward(self, obs):
        return (obs - self.low) / (self.high - self.low)


class Frozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.BatchNorm1d(4).requires_grad_(False).eval()

    def forward(self, obs):
        return self.backbone(obs)
