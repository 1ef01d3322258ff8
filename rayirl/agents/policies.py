"""Behaviour policies: how actions are chosen in training."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import erf
from torch import Tensor

from rayirl.agents.actor_critic import ActorCritic
from rayirl.agents.q_network import QNetwork
from rayirl.envs.masks import best_legal, random_legal
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.returns.distribution import ReturnDistribution

ActionScores = Callable[[QNetwork, np.ndarray, np.random.Generator], np.ndarray]
"""Maps encoded observations [B, width] to a score [B, A] for every discrete action."""
NOISE_PERIODS = np.array([1, 4, 16, 64])
"""The mean number of steps for which each component of pink noise keeps its value."""


class BehaviourPolicy(ABC):
    @abstractmethod
    def __call__(
        self,
        network: Any,
        obs: np.ndarray,
        mask: np.ndarray | None,
        epsilon: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the actions of the first B envs, each at random with probability `epsilon`."""

    def observe(self, transitions: Transitions[np.ndarray]) -> None:
        """Take note of the steps that its actions led to."""

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """Continue from a collector's `state`, which includes this policy's."""


class EpsilonGreedy(BehaviourPolicy):
    """Takes the legal action with the highest score."""

    def __init__(self, scores: ActionScores, actions: int) -> None:
        self.scores, self.actions = scores, actions

    def __call__(
        self,
        network: QNetwork,
        obs: np.ndarray,
        mask: np.ndarray | None,
        epsilon: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        action = (
            rng.integers(self.actions, size=len(obs)) if mask is None else random_legal(mask, rng)
        )
        if (exploit := rng.random(len(obs)) >= epsilon).any():
            action = np.where(exploit, best_legal(self.scores(network, obs, rng), mask), action)
        return action


class SquashedGaussian(BehaviourPolicy):
    """Samples from the actor with pink noise (Eberhard et al., 2023), as it does random actions.

    The noise is a sum of normal components that are redrawn at different rates. Each step's is
    standard normal, but it persists, and so can build up momentum where white noise cancels out.
    """

    def __init__(self, envs: int, columns: int) -> None:
        self.components = np.full((envs, len(NOISE_PERIODS), columns), np.nan)

    @torch.inference_mode()
    def __call__(
        self,
        network: ActorCritic,
        obs: np.ndarray,
        mask: np.ndarray | None,
        epsilon: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        components = self.components[: len(obs)]
        is_kept = rng.random(components.shape) * NOISE_PERIODS[:, None] > 1
        redrawn = ~is_kept | np.isnan(components)
        components[redrawn] = rng.normal(size=redrawn.sum())
        noise = components.sum(1) / np.sqrt(len(NOISE_PERIODS))
        mean, log_std = (each.cpu().numpy() for each in network.actor(network.encode(obs)))
        is_random = rng.random((len(obs), 1)) < epsilon
        action = np.where(
            is_random, erf(noise / np.sqrt(2)), np.tanh(mean + np.exp(log_std) * noise)
        )
        return network.env_action(action)

    def state(self) -> State:
        return {"noise": self.components.copy()}

    def restore(self, state: State) -> None:
        self.components = state["noise"].copy()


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
