"""The policy network."""

import numpy as np
from gymnasium import spaces

from rayirl.cameo.policy import Architecture
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding


def test_the_network_by_hand():
    encoding = Encoding.of(spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (1,))]))
    actions = Actions.of(spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf])))
    network = Architecture(
        encoding=encoding, actions=actions, hidden=(2,), shift=(1, 0), gain=(0.5, 1)
    )
    # Features (2, 0, 1); hidden relu(2 + 3 + 1, -2 + 0 + 0) = (6, 0); outputs (3, -5).
    theta = np.float32([[1, -1, 9, 9, 3, 0, 1, 0, 0.5, -1, 7, 7, 0, 1]])
    assert network.size == theta.size
    assert network.act(theta, np.zeros(1, int), encoding.encode([(1, [5])])).tolist() == [[3.5, -5]]
