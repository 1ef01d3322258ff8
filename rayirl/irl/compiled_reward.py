"""The reward's gradient steps on NumPy views, for a CPU. `RewardLearner` is their reference."""

from typing import Any

import numpy as np
import torch
from torch import Generator

from rayirl.agents.learner import MAX_VALUES_PER_BATCH
from rayirl.agents.replay import ReplayBuffer
from rayirl.irl.reward_learner import RewardLearner
from rayirl.nn.compiled import CompiledAdam, CompiledMLP


class CompiledRewardLearner(RewardLearner):
    """For an objective that has a `gradient`. It samples several steps' minibatches at once."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        if self.network.is_used.is_cpu:  # Compile the kernels for its depth before training begins.
            mlp = CompiledMLP.of(self.network.layers)
            outputs, kept = mlp.forward(np.zeros((2, len(self.network.is_used)), np.float32))
            mlp.parameter_gradient(kept, outputs)

    def take_steps(
        self, replay: ReplayBuffer, count: int, generator: Generator, decay: float
    ) -> None:
        if not self.network.is_used.is_cpu:
            return super().take_steps(replay, count, generator, decay)
        mlp, optimizer = CompiledMLP.of(self.network.layers), CompiledAdam(self.optimizer)
        values = 2 * self.params.reward_batch_size * len(self.network.is_used)
        at_once = max(MAX_VALUES_PER_BATCH // values, 1)
        for done in range(0, count, at_once):
            batches = min(at_once, count - done)
            steps, _ = self.sample(replay, generator, batches)
            # Both are [agent or expert, transition, minibatch, ...].
            features = self.network.features(steps).unflatten(0, (2, -1, batches)).numpy()
            factor = self.network.absorbing_factor(steps).unflatten(0, (2, -1, batches)).numpy()
            for index in range(batches):
                inputs = features[:, :, index].reshape(-1, features.shape[-1])
                gradient = self.gradient(mlp, inputs, factor[:, :, index], generator)
                optimizer.step([gradient], self.params.reward_lr * decay)
        return None

    def gradient(
        self, mlp: CompiledMLP, features: np.ndarray, factor: np.ndarray, generator: Generator
    ) -> np.ndarray:
        """Return the gradient of one step's loss.

        `features` [2 B, F] are the agent's and then the expert's. `factor` [2, B] is their c.
        """
        assert self.objective.gradient
        outputs, kept = mlp.forward(features)
        by_outputs = self.objective.gradient(outputs.reshape(2, -1), factor)
        gradient = mlp.parameter_gradient(kept, by_outputs.reshape(-1, 1))
        if weight := self.params.gradient_penalty:
            agent, expert = np.split(features, 2)
            fraction = torch.rand(len(agent), 1, generator=generator).numpy()
            between = agent + fraction * (expert - agent)
            gradient += weight * penalty_gradient(mlp, between)
        return gradient


def penalty_gradient(mlp: CompiledMLP, inputs: np.ndarray) -> np.ndarray:
    """Return the gradient of E |grad f(x)|^2, without the last input's part, for a ReLU network.

    While no unit switches, grad f is a product of the weight matrices, and no bias is part of it.
    """
    x, is_active = inputs, []
    for weight, bias in zip(mlp.weights[:-1], mlp.biases[:-1], strict=True):
        x = np.maximum(x @ weight.T + bias, 0)
        is_active.append(x > 0)
    by_outputs = [np.ones((len(inputs), 1), np.float32)]  # The gradient of f by each layer's.
    for weight, active in zip(mlp.weights[:0:-1], is_active[::-1], strict=True):
        by_outputs.insert(0, by_outputs[0] @ weight * active)
    tangent = by_outputs[0] @ mlp.weights[0] * (2 / len(inputs))
    tangent[:, -1] = 0
    parts = []
    for weight, gradient, active in zip(mlp.weights, by_outputs, [*is_active, True], strict=True):
        parts += [(gradient.T @ tangent).ravel(), np.zeros(len(weight), np.float32)]
        tangent = tangent @ weight.T * active
    return np.concatenate(parts)
