"""An untrained model."""

import gymnasium

from rayirl.agents.model import ReturnModel
from rayirl.agents.q_network import QNetwork
from rayirl.core.catalogue import HEADS
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.nn.weights import weights_of


def untrained(algorithm="flow_dqn", actions=range(2), **params):
    params, encoding = HEADS[algorithm].params(**params), Encoding.of(gymnasium.spaces.Discrete(3))
    network = QNetwork(encoding, len(actions), params)
    network.return_scale.fill_(20)
    return ReturnModel(
        params, encoding, Actions(count=len(actions), start=actions.start), weights_of(network)
    )
