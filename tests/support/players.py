"""Models with random weights, for any spaces."""

import numpy as np
import torch
from gymnasium import spaces

from rayirl.agents.model import ReturnModel
from rayirl.agents.network import QHead
from rayirl.cameo.model import Policy
from rayirl.cameo.params import CameoParams
from rayirl.cameo.policy import Architecture
from rayirl.core.catalogue import ALGORITHMS
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.irl.cloning import PolicyNetwork
from rayirl.irl.model import PolicyModel
from rayirl.nn.devices import seeded
from rayirl.nn.weights import weights_of

VECTOR, THREE = spaces.Box(-2, 2, (4,)), spaces.Discrete(3)
NESTED = spaces.Dict(
    arm=spaces.Dict(grip=spaces.Discrete(3, start=-1), joints=spaces.Box(-1, 1, (2,))),
    goal=spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 9, (1,))]),
)
MASKED = EnvSpec(id="Taxi-v3", action_mask=True)


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def player(algorithm="flow_dqn", observations=VECTOR, actions=THREE, env=None, **params):
    """Return a model whose actions and predictions vary with the observation."""
    encoding, actions = Encoding.of(observations), Actions.of(actions)
    if algorithm == "cameo":
        scaling = {"shift": (0.5,) * encoding.width, "gain": (2.0,) * encoding.width}
        architecture = Architecture(encoding=encoding, actions=actions, **scaling, **params)
        theta = np.random.default_rng(0).standard_normal(architecture.size, np.float32)
        return Policy(CameoParams(success_return=0), architecture, env, theta)
    params = ALGORITHMS[algorithm].params.parse({"hidden": (16,)} | params)
    seen = torch.tensor(encoding.encode(samples(observations, 20)))
    with seeded(0), torch.no_grad():
        if algorithm == "bc":
            network = PolicyNetwork(encoding, actions, params.hidden)
            network.normalizer.update(seen)
            return PolicyModel(params, network, env, None)
        network = params.build_network(encoding, actions)
        network.normalizer.update(seen)
        for head in (each for each in network.modules() if isinstance(each, QHead)):
            head.linear.weight *= 10
        network.return_scale.fill_(20)
    return ReturnModel(params, encoding, actions, weights_of(network), env)


def player_for(env, algorithm="flow_dqn", **params):
    with env.make() as made:
        return player(algorithm, made.observation_space, made.action_space, env, **params)


class Reshaping(torch.nn.Module):
    """An encoder of `NESTED` with batch statistics, dropout, and a shape taken by `len`."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(5), torch.nn.Dropout())

    def forward(self, obs):
        joints = obs["arm"]["joints"]
        return self.layers(torch.cat([joints.view(len(joints), -1), obs["arm"]["grip"]], 1))


class Branching(torch.nn.Module):
    def forward(self, obs):
        return obs if obs.sum() > 0 else -obs
