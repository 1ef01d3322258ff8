"""Fitted Q evaluation (Le et al., 2019) of a fixed policy, with a distributional critic."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from rayirl.agents.compiled_q import CompiledQNetwork
from rayirl.agents.update import minibatches
from rayirl.nn.adam import Adam
from rayirl.nn.compiled import CompiledAdam, blas_threads
from rayirl.nn.kernels import add_at_actions, take_actions
from rayirl.returns.compiled import CompiledFamily
from rayirl.returns.families.base import ReturnFamily

if TYPE_CHECKING:
    from rayirl.agents.actor_critic import Critic
    from rayirl.agents.evaluation_critic import EvaluationCritic

BATCH_SIZE, LEARNING_RATE = 128, 1e-3
HORIZONS = 4
"""The targets are computed anew this many times 1 / (1 - gamma), if the updates allow."""
MAX_TARGET_EVERY, MAX_VALUES_PER_SAMPLE = 32, 2**22


class EvaluationBatch(NamedTuple):
    """One-step transitions, as a critic's inputs."""

    inputs: Tensor
    """[B, inputs], the state and the action that was taken."""
    reward: Tensor
    """[B], divided by the return scale."""
    discount: Tensor
    """[B], gamma, or 0 if the episode terminated."""
    next_inputs: Tensor
    """[B, inputs], the next state and the evaluated policy's action there."""


@blas_threads()
def fit_returns(
    critic: "Critic | EvaluationCritic",
    family: ReturnFamily,
    sample: Callable[[int, Generator], EvaluationBatch],
    updates: int,
    gamma: float,
    width: int,
    seed: int = 0,
) -> None:
    """Train `critic` towards Z(s, a) = r + gamma Z(s', pi(s')), with no bonus and no pessimism.

    Each new set of targets shrinks the error of the starting weights by gamma. `width` is the
    size of an observation, which bounds how many are sampled at once.
    """
    generator = Generator().manual_seed(seed)
    compiled = family.compiled() if critic.is_compilable else None
    fit = _CompiledFit(critic, family, compiled) if compiled else _AutogradFit(critic, family)
    in_memory = MAX_VALUES_PER_SAMPLE // (BATCH_SIZE * width)
    target_every = max(min(int(updates * (1 - gamma) / HORIZONS), MAX_TARGET_EVERY, in_memory), 1)
    for done in range(0, updates, target_every):
        count = min(target_every, updates - done)
        batch = sample(count * BATCH_SIZE, generator)
        # All come before the steps that use them, so they need no target network.
        next_outputs = fit.predict(batch.next_inputs)
        targets = family.targets(next_outputs, batch.reward, batch.discount, generator)
        fit.train(batch.inputs, targets.detach(), count, LEARNING_RATE * (1 - done / updates))


class _AutogradFit:
    def __init__(self, critic: nn.Module, family: ReturnFamily) -> None:
        self.critic, self.family = critic, family
        self.optimizer = Adam(each for each in critic.parameters() if each.requires_grad)

    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Tensor:
        return self.critic(inputs)

    def train(self, inputs: Tensor, targets: Tensor, count: int, lr: float) -> None:
        trained = self.optimizer.parameters
        for part, part_targets in minibatches([inputs, targets], count, as_arrays=False):
            loss = self.family.loss(self.critic(part), part_targets).mean()
            self.optimizer.step(torch.autograd.grad(loss, trained, materialize_grads=True), lr)


class _CompiledFit:
    def __init__(
        self, critic: "Critic | EvaluationCritic", family: ReturnFamily, compiled: CompiledFamily
    ) -> None:
        self.critic, self.network = critic, CompiledQNetwork(critic.trunk, critic.head, compiled)
        modules = nn.ModuleList([critic.trunk, critic.head, family])
        self.optimizer = CompiledAdam(Adam(modules.parameters()))

    def predict(self, inputs: Tensor) -> Tensor:
        features, action = (each.contiguous().numpy() for each in self.critic.mlp_inputs(inputs))
        return torch.from_numpy(take_actions(self.network(features), action))

    def train(self, inputs: Tensor, targets: Tensor, count: int, lr: float) -> None:
        network, weight = self.network, np.full(BATCH_SIZE, 1 / BATCH_SIZE, np.float32)
        columns = [*self.critic.mlp_inputs(inputs), targets]
        for features, action, part_targets in minibatches(columns, count, as_arrays=True):
            outputs, kept = network.forward(features)
            taken, by_outputs = take_actions(outputs, action), np.zeros_like(outputs)
            by_taken, *by_family = network.family.loss(taken, part_targets, weight)[1]
            add_at_actions(by_outputs, action, by_taken)
            self.optimizer.step([network.parameter_gradient(kept, by_outputs), *by_family], lr)
