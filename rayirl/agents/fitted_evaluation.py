"""Fitted Q evaluation (Le et al., 2019) of a fixed policy, with a distributional critic."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from rayirl.nn.adam import Adam
from rayirl.returns.families.base import ReturnFamily

BATCH_SIZE, LEARNING_RATE = 128, 1e-3
HORIZONS = 4
"""The target network is copied this many times 1 / (1 - gamma), if the updates allow."""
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


def fit_returns(
    critic: nn.Module,
    family: ReturnFamily,
    sample: Callable[[int, Generator], EvaluationBatch],
    updates: int,
    gamma: float,
    width: int,
    seed: int = 0,
) -> None:
    """Train `critic` towards Z(s, a) = r + gamma Z(s', pi(s')), with no bonus and no pessimism.

    Each copy to the target network shrinks the error of the starting weights by gamma. `width` is
    the size of an observation, which bounds how many are sampled at once.
    """
    trained = [each for each in critic.parameters() if each.requires_grad]
    generator, optimizer = Generator().manual_seed(seed), Adam(trained)
    target = deepcopy(critic).requires_grad_(False)
    in_memory = MAX_VALUES_PER_SAMPLE // (BATCH_SIZE * width)
    target_every = max(min(int(updates * (1 - gamma) / HORIZONS), MAX_TARGET_EVERY, in_memory), 1)
    for done in range(0, updates, target_every):
        count = min(target_every, updates - done)
        batch = sample(count * BATCH_SIZE, generator)
        targets = family.targets(target(batch.next_inputs), batch.reward, batch.discount, generator)
        lr = LEARNING_RATE * (1 - done / updates)
        for inputs, part in zip(batch.inputs.chunk(count), targets.chunk(count), strict=True):
            loss = family.loss(critic(inputs), part).mean()
            optimizer.step(torch.autograd.grad(loss, trained, materialize_grads=True), lr)
        target.load_state_dict(critic.state_dict())
