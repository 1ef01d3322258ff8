"""Fitted evaluation of a Q-network's greedy policy, on a learner's replay buffer."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Generator, Tensor

from rayirl.agents.evaluation_critic import CRITIC_PREFIX, EvaluationCritic
from rayirl.agents.learner import Learner
from rayirl.agents.q_network import QNetwork, masked
from rayirl.envs.actions import Actions
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays
from rayirl.nn.devices import seeded
from rayirl.nn.weights import load_weights, weights_of


def refitted_weights(learner: Learner, weights: Arrays) -> Arrays:
    """Return the weights of a critic for the Q-network with `weights`, as a model stores them.

    It starts from that network, and takes no more updates than training did.
    """
    network, params = deepcopy(learner.network), learner.params
    assert isinstance(network, QNetwork)
    load_weights(network, weights)
    with seeded(0):
        critic = EvaluationCritic(network.encoding, Actions(count=network.head.shape[0]), params)
    critic.to(network.device).load_state_dict(network.state_dict(), strict=False)

    @torch.no_grad()
    def sample(count: int, generator: Generator) -> tuple[Transitions[Tensor], Tensor]:
        steps = learner.replay.uniform(count, generator)
        values = network.scaled_values(network.predict(network.normalize(steps.next_obs)))
        next_action = masked(values, steps.next_mask).max(1).indices
        return replace(steps, reward=learner.rewards(steps)), next_action

    critic.fit(sample, params.gamma, min(params.evaluation_updates, learner.updates))
    return {CRITIC_PREFIX + name: value for name, value in weights_of(critic).items()}
