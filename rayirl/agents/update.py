"""What the Q-learning and the actor-critic update share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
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
from rayirl.nn.compiled import CompiledAdam


class AuxiliaryLoss(Protocol):
    """An extra loss on separately sampled observations."""

    def sample(self, size: int, env_steps: int, generator: Generator) -> Sequence[Tensor]:
        """Return normalised observations [size, features] and any labels, or () to skip it."""

    def __call__(self, outputs: Tensor, *labels: Tensor) -> Tensor:
        """Return a scalar loss on a minibatch of those.

        `outputs` are the Q-network's [B, A, P], or the actor's actions [B, columns] within [-1, 1].
        """

    def gradient(self, values: np.ndarray, *labels: np.ndarray) -> np.ndarray:
        """Return that loss's gradient by the Q-network's means [B, A], or by the actions."""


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
        """Take note of new transitions, on the CPU and in the order of their collection."""

    def exported(self, weights: Arrays, replay: ReplayBuffer, rewards: RewardSource) -> Arrays:
        """Return a network's `weights` as a model needs them, to predict its policy's returns."""
        return weights

    def diagnostics(self) -> dict[str, Tensor]:
        """Return statistics of the recent updates, which are logged as `train/NAME`."""
        return self.target.family.diagnostics()

    def state(self) -> State:
        head = {name: float(value) for name, value in self.target.family.diagnostics().items()}
        return {"optimizer": self.optimizer.state(), "head": head}

    def restore(self, state: State) -> None:
        self.optimizer.restore(state["optimizer"])
        self.target.family.restore_diagnostics(state.get("head", {}))

    def _step_function(
        self, optimizer: Adam, lr: float, is_compiled: bool
    ) -> Callable[[Sequence[Any]], None]:
        """Return a function that averages gradients over the learners, clips them, and steps.

        It takes NumPy arrays if `is_compiled`, and otherwise tensors.
        """
        adam = CompiledAdam(optimizer) if is_compiled else optimizer

        def step(gradients: Sequence[Any]) -> None:
            if self.group.size > 1:
                self.group.average([torch.as_tensor(each) for each in gradients])
            if limit := self.params.grad_clip:
                norm = sum(each.ravel() @ each.ravel() for each in gradients) ** 0.5
                factor = limit / norm.clip(min=limit)
                gradients = [gradient * factor for gradient in gradients]
            adam.step(gradients, lr)

        return step


def minibatches(columns: Sequence[Tensor], count: int, as_arrays: bool) -> Iterator[Any]:
    """Split columns into `count` minibatches: of tensors, or of contiguous NumPy arrays."""
    stacked = [column.unflatten(0, (count, -1)) for column in columns]
    return zip(*(x.contiguous().numpy() if as_arrays else x for x in stacked), strict=True)


def joined(parts: Sequence[Any]) -> Tensor:
    """Concatenate the results of `minibatches` of either kind."""
    return torch.cat(list(parts)) if torch.is_tensor(parts[0]) else torch.tensor(np.concat(parts))
