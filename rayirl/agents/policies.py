"""Behaviour policies: how actions are chosen in training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import erf
from torch import Tensor

from rayirl.agents.actor_critic import ActorCritic
from rayirl.agents.q_network import QNetwork
from rayirl.envs.masks import best_legal, random_legal
from rayirl.envs.stepping import Step
from rayirl.io.storage import State
from rayirl.returns.distribution import ReturnDistribution

Scores = Callable[[np.ndarray], np.ndarray]
"""Maps encoded observations [B, width] to a score [B, A] for every discrete action."""
ActionScores = Callable[[QNetwork, np.random.Generator], Scores]
Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""Maps the encoded observations of the first B envs, and any masks, to their actions."""
MAX_STEPS_PER_DRAW = 1_000
"""In an episode that is longer, Thompson sampling draws again after so many steps."""
NOISE_PERIODS = np.array([1, 4, 16, 64])
"""The mean number of steps for which each component of pink noise keeps its value."""


class BehaviourPolicy(ABC):
    @abstractmethod
    def acting(self, network: Any, epsilon: float, rng: np.random.Generator) -> Act:
        """Return what acts in one round: by `network`, or at random with probability `epsilon`."""

    def observe(self, steps: Sequence[Step]) -> None:
        """Take note of the steps that its actions led to, in the first envs."""

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """Continue from a collector's `state`, which includes this policy's."""


class EpsilonGreedy(BehaviourPolicy):
    """Takes the legal action with the highest score."""

    def __init__(self, scores: ActionScores, actions: int) -> None:
        self.scores, self.actions = scores, actions

    def acting(self, network: QNetwork, epsilon: float, rng: np.random.Generator) -> Act:
        scores = self.scores(network, rng)

        def act(obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
            coin, choice = rng.random((2, len(obs)))
            action = (
                (choice * self.actions).astype(int) if mask is None else random_legal(mask, rng)
            )
            if epsilon == 1:
                return action
            return np.where(coin < epsilon, action, best_legal(scores(obs), mask))

        return act


class ThompsonSampling(EpsilonGreedy):
    """Adds x times the ensemble's disagreement to each value, with x ~ N(0, `exploration_coef`^2).

    Each env keeps a draw of its own for a whole episode, as in Osband et al. (2016). A draw that
    changed within an episode would undo the progress that it had made.
    """

    def __init__(self, actions: int, envs: int) -> None:
        super().__init__(self._scores, actions)
        self.draws, self.steps_left = np.zeros(envs), np.zeros(envs, int)

    def _scores(self, network: QNetwork, rng: np.random.Generator) -> Scores:
        values, coef = network.value_function(), float(network.exploration_coef)

        @torch.inference_mode()
        def scores(obs: np.ndarray) -> np.ndarray:
            assert network.ensemble
            is_over = self.steps_left <= 0
            self.draws[is_over] = rng.normal(size=is_over.sum())
            self.steps_left[is_over] = MAX_STEPS_PER_DRAW
            disagreement = network.ensemble.disagreement(network.normalize(obs)).cpu().numpy()
            return values(obs) + coef * self.draws[: len(obs), None] * disagreement

        return scores

    def observe(self, steps: Sequence[Step]) -> None:
        for index, step in enumerate(steps):
            is_done = step.terminated or step.truncated
            self.steps_left[index] = 0 if is_done else self.steps_left[index] - 1

    def state(self) -> State:
        return {"draws": self.draws.copy(), "steps_left": self.steps_left.copy()}

    def restore(self, state: State) -> None:
        if "draws" in state:  # Older checkpoints had one draw for all envs, in the network.
            self.draws, self.steps_left = state["draws"].copy(), state["steps_left"].copy()


class SquashedGaussian(BehaviourPolicy):
    """Samples from the actor with pink noise (Eberhard et al., 2023), as it does random actions.

    The noise is a sum of normal components that are redrawn at different rates. Each step's is
    standard normal, but it persists, and so can build up momentum where white noise cancels out.
    """

    def __init__(self, envs: int, columns: int) -> None:
        self.components = np.full((envs, len(NOISE_PERIODS), columns), np.nan)

    def acting(self, network: ActorCritic, epsilon: float, rng: np.random.Generator) -> Act:
        actor = network.actor_function()

        def act(obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
            noise, (mean, log_std) = self._noise(len(obs), rng), actor(obs)
            sampled = np.tanh(mean + np.exp(log_std) * noise)
            is_random = rng.random((len(obs), 1)) < epsilon
            return network.env_action(np.where(is_random, erf(noise / np.sqrt(2)), sampled))

        return act

    def _noise(self, envs: int, rng: np.random.Generator) -> np.ndarray:
        """Return the next noise [envs, columns] of the first envs."""
        components = self.components[:envs]
        is_kept = rng.random(components.shape) * NOISE_PERIODS[:, None] > 1
        redrawn = ~is_kept | np.isnan(components)
        components[redrawn] = rng.normal(size=redrawn.sum())
        return components.sum(1) / np.sqrt(len(NOISE_PERIODS))

    def state(self) -> State:
        return {"noise": self.components.copy()}

    def restore(self, state: State) -> None:
        self.components = state["noise"].copy()


def greedy(network: QNetwork, rng: np.random.Generator) -> Scores:
    return network.value_function()


def optimistic(network: QNetwork, rng: np.random.Generator) -> Scores:
    """Add a multiple of the upper tail's standard deviation to each value (Mavrin et al., 2019)."""

    @torch.inference_mode()
    def scores(obs: np.ndarray) -> np.ndarray:
        outputs = network.predict(network.normalize(obs))
        bonus = upper_std(network.family.distribution(outputs))
        return (network.scaled_values(outputs) + network.exploration_coef * bonus).cpu().numpy()

    return scores


def softmax(network: QNetwork, rng: np.random.Generator, temperature: float) -> Scores:
    """Add Gumbel noise, so that the highest score is a sample from softmax(Q / temperature)."""
    scaled_values, scale = network.value_function(), float(network.return_scale)

    def scores(obs: np.ndarray) -> np.ndarray:
        values = scaled_values(obs) * scale
        return values + temperature * rng.gumbel(size=values.shape)

    return scores


def upper_std(z: ReturnDistribution) -> Tensor:
    """Return sqrt(E[(Z - median)^2; Z > median]) of each distribution, as [*batch]."""
    upper = z.quantiles(0.5 + torch.arange(16, device=z.device) / 32)
    return ((upper - upper[0]).square().mean(0) / 2).sqrt()
