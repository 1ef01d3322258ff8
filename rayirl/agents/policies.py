"""Behaviour policies: how actions are chosen in training.

Each maps encoded observations [B, width] to a score [B, A] for every action. The collector takes
the legal action with the highest score, or with probability epsilon a random legal one.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rayirl.agents.network import QNetwork
from rayirl.returns.distribution import ReturnDistribution

BehaviourPolicy = Callable[[QNetwork, np.ndarray, np.random.Generator], np.ndarray]


@torch.inference_mode()
def greedy(network: QNetwork, obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return network.scaled_values(network(network.normalize(obs))).cpu().numpy()


@torch.inference_mode()
def optimistic(network: QNetwork, obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a multiple of the upper tail's standard deviation to each value (Mavrin et al., 2019)."""
    outputs = network(network.normalize(obs))
    bonus = upper_std(network.family.distribution(outputs))
    return (network.scaled_values(outputs) + network.exploration_coef * bonus).cpu().numpy()


@torch.inference_mode()
def thompson(network: QNetwork, obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a sample of the epistemic error to each value.

    Here `exploration_coef` is a sample of N(0, 1), times `exploration_weight`.
    """
    assert network.ensemble
    inputs = network.normalize(obs)
    error = network.exploration_coef * network.ensemble.disagreement(inputs)
    return (network.scaled_values(network(inputs)) + error).cpu().numpy()


def softmax(
    network: QNetwork, obs: np.ndarray, rng: np.random.Generator, temperature: float
) -> np.ndarray:
    """Add Gumbel noise, so that the highest score is a sample from softmax(Q / temperature)."""
    values = network.values(obs)
    return values + temperature * rng.gumbel(size=values.shape)


def upper_std(z: ReturnDistribution) -> Tensor:
    """Return sqrt(E[(Z - median)^2; Z > median]) of each distribution, as [*batch]."""
    upper = z.quantiles(0.5 + torch.arange(16, device=z.device) / 32)
    return ((upper - upper[0]).square().mean(0) / 2).sqrt()
