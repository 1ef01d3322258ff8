"""Compiles a network's kernels before its training begins.

That takes seconds in the first run after an install, which must not count towards `stop.seconds`.
"""

from copy import deepcopy

import numpy as np
import torch
from torch import Generator

from rayirl.agents.actor_critic import Critic
from rayirl.agents.fitted_evaluation import EvaluationBatch, fit_returns
from rayirl.agents.network import Network
from rayirl.nn.devices import seeded


def precompile(network: Network, depth: int) -> None:
    """Act once, and take one step on a tiny critic with the same family and as many layers."""
    if not network.compiled_family():
        return

    def zeros(count: int, generator: Generator) -> EvaluationBatch:
        inputs, reward = torch.zeros(count, 2), torch.zeros(count)
        return EvaluationBatch(inputs, reward, reward, inputs)

    network.greedy(np.zeros((1, network.encoding.width), np.float32))
    with seeded(0):
        critic = Critic(2, (2,) * depth, network.family.initial_outputs())
    fit_returns(critic, deepcopy(network.family), zeros, updates=1, gamma=0, width=2)
