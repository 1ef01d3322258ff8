"""Dyna (Sutton, 1991): updates on steps that a learnt, stochastic model of the env simulates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import cast

import torch
from torch import Generator, Tensor

from rayirl.agents.q_update import QUpdate
from rayirl.agents.replay import Batch, ReplayBuffer, weighted_index
from rayirl.agents.transition_model import TransitionModel
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.nn.adam import Adam
from rayirl.nn.devices import draw, seeded
from rayirl.nn.layers import ObservationNormalizer
from rayirl.nn.weights import load_weights, weights_of

LEARNING_RATE, BATCHES_PER_STEP = 3e-3, 4
"""A `TransitionModel` takes one gradient step for so many of the Q-network's."""


class Planning:
    """The learner's source of simulated steps. This base class simulates none."""

    def __init__(self) -> None:
        self.diagnostics: dict[str, Tensor] = {}

    def observe(self, steps: Transitions[Tensor]) -> None:
        """Take note of new transitions, which are on the CPU."""

    def update(self, steps: Transitions[Tensor], count: int, env_steps: int) -> None:
        """Train the model on the real transitions of `count` updates."""

    def mix(
        self, batch: Batch, reward_of: Callable[[Transitions[Tensor]], Tensor], generator: Generator
    ) -> Batch:
        """Return the batch to update on."""
        return batch

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """Continue from `state`."""


class Dyna(Planning, ABC):
    """Replaces a share of each replayed batch with simulated steps."""

    def __init__(self, q_update: QUpdate, replay: ReplayBuffer, seed: int) -> None:
        super().__init__()
        self.network, self.params, self.group = q_update.network, q_update.params, q_update.group
        self.replay, self.actions = replay, self.network.head.shape[0]

    @abstractmethod
    def simulate(self, real: Transitions[Tensor], generator: Generator) -> Transitions[Tensor]:
        """Return as many simulated steps as there are `real` ones."""

    def mix(
        self, batch: Batch, reward_of: Callable[[Transitions[Tensor]], Tensor], generator: Generator
    ) -> Batch:
        """Return a batch of the same size, with `planning_updates` simulated steps per real one."""
        real = batch.transitions
        steps, period = self.simulate(real, generator), self.params.planning_updates + 1
        is_real = torch.arange(len(real), device=self.network.device) % period == 0

        def either(pair: list[Tensor]) -> Tensor:
            own, simulated = pair
            return torch.where(is_real.view(-1, *[1] * (own.ndim - 1)), own, simulated)

        masks = [mask for mask in (batch.next_mask, steps.next_mask) if mask is not None]
        return Batch(
            Transitions.join([real, steps], either),
            either([batch.reward, reward_of(steps)]),
            either([batch.discount, self.params.gamma * ~steps.terminated]),
            either([batch.next_obs, steps.next_obs]),
            either(masks) if masks else None,
        )


class TabularDyna(Dyna):
    """Dyna-Q, for categorical observations. The model is the empirical distribution of outcomes.

    A simulated step takes a visited state-action pair uniformly at random, and one of its stored
    outcomes. So rare pairs are updated as often as common ones, and no outcome is invented.
    """

    def simulate(self, real: Transitions[Tensor], generator: Generator) -> Transitions[Tensor]:
        stored = {name: x[: len(self.replay)] for name, x in self.replay.ring.columns.items()}
        pair, encoding = stored["action"], self.network.encoding
        for column, size in enumerate(encoding.categories):
            pair = pair * size + stored["obs"][:, column].long()
        visits = pair.new_zeros(self.actions * math.prod(encoding.categories))
        visits.scatter_add_(0, pair, torch.ones_like(pair))
        index = weighted_index(1 / visits[pair], len(real) * self.group.size, generator)
        return self.replay.get(self.group.shard(index))


class NeuralDyna(Dyna):
    """A `TransitionModel` simulates a uniformly random action from each replayed observation."""

    def __init__(self, q_update: QUpdate, replay: ReplayBuffer, seed: int) -> None:
        super().__init__(q_update, replay, seed)
        with seeded(seed):
            self.model = TransitionModel(self.network.encoding, self.actions)
        self.normalizer = cast(ObservationNormalizer, self.network.normalizer)
        self.optimizer = Adam(self.model.to(self.network.device).parameters())

    def observe(self, steps: Transitions[Tensor]) -> None:
        self.model.observe(steps)

    def update(self, steps: Transitions[Tensor], count: int, env_steps: int) -> None:
        lr = LEARNING_RATE * self.params.learning_rate(env_steps) / self.params.lr
        size = math.ceil(len(steps) / math.ceil(count / BATCHES_PER_STEP))
        for start in range(0, len(steps), size):
            loss = self.model.loss(steps[start : start + size], self.normalizer)
            gradients = torch.autograd.grad(loss, self.optimizer.parameters)
            self.group.average(gradients)
            self.optimizer.step(gradients, lr)
        self.diagnostics = {"model_loss": loss.detach()}

    def simulate(self, real: Transitions[Tensor], generator: Generator) -> Transitions[Tensor]:
        device = self.network.device
        action = draw(torch.randint, self.actions, (len(real),), generator=generator, device=device)
        return self.model.sample(real.obs, action, self.normalizer, generator)

    def state(self) -> State:
        return {"weights": weights_of(self.model), "optimizer": self.optimizer.state()}

    def restore(self, state: State) -> None:
        load_weights(self.model, state["weights"])
        self.optimizer.restore(state["optimizer"])
