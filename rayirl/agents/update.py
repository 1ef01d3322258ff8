"""What the Q-learning and the actor-critic update share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Protocol

import torch
from torch import Generator, Tensor

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.network import Network
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.replay import Batch, ReplayBuffer
from rayirl.agents.rewards import RewardSource
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays, State
from rayirl.nn.adam import Adam


class AuxiliaryLoss(Protocol):
    """An extra loss on separately sampled observations."""

    def sample(self, size: int, env_steps: int, generator: Generator) -> Sequence[Tensor]:
        """Return normalised observations [size, features] and any labels, or () to skip it."""

    def __call__(self, outputs: Tensor, *labels: Tensor) -> Tensor:
        """Return a scalar loss on a minibatch of those.

        `outputs` are the Q-network's [B, A, P], or the actor's actions [B, columns] within [-1, 1].
        """


class Update(ABC):
    """Trains a network on sampled transitions. It owns the target network and the optimisers."""

    optimizer: Adam

    def __init__(
        self,
        network: Network,
        params: OffPolicyParams,
        group: DataParallelGroup,
        auxiliary_loss: AuxiliaryLoss | None,
    ) -> None:
        self.network, self.params, self.group = network, params, group
        self.auxiliary_loss = auxiliary_loss
        self.target = deepcopy(network).requires_grad_(False)

    @abstractmethod
    def __call__(
        self, batch: Batch, weight: Tensor, count: int, env_steps: int, generator: Generator
    ) -> Tensor:
        """Take a gradient step on each of `count` minibatches, and return the per-sample TD losses.

        `weight` holds the importance weights, which are all 1 without prioritised replay. The
        target network does not change between the minibatches, so it runs once, on the whole batch.
        """

    @abstractmethod
    def next_outputs(self, batch: Batch) -> Tensor:
        """Return the target network's outputs [B, P] for each next state's greedy action."""

    @abstractmethod
    def sync_target(self) -> None:
        """Update the target network. It is called every `target_every` updates."""

    def observe(self, transitions: Transitions[Tensor]) -> None:
        """Take note of new transitions, in the order in which they were collected."""

    def exported(self, weights: Arrays, replay: ReplayBuffer, rewards: RewardSource) -> Arrays:
        """Return a network's `weights` as a model needs them, to predict its policy's returns."""
        return weights

    def diagnostics(self) -> dict[str, float]:
        """Return statistics of the recent updates, which are logged as `train/NAME`."""
        return self.target.family.diagnostics()

    def state(self) -> State:
        return {"optimizer": self.optimizer.state(), "head": self.target.family.diagnostics()}

    def restore(self, state: State) -> None:
        self.optimizer.restore(state["optimizer"])
        self.target.family.restore_diagnostics(state.get("head", {}))

    def _step(self, optimizer: Adam, gradients: Sequence[Tensor], lr: float) -> None:
        """Average the gradients over the learners, clip them, and take a step."""
        self.group.average(gradients)
        if limit := self.params.grad_clip:
            factor = (limit / torch.nn.utils.get_total_norm(gradients)).clamp_max(1)
            gradients = [gradient * factor for gradient in gradients]
        optimizer.step(gradients, lr)
