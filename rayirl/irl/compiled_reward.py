"""The reward's gradient steps on NumPy views, for a CPU. `RewardLearner` is their reference."""

import numpy as np
import torch
from torch import Generator

from rayirl.agents.learner import MAX_VALUES_PER_BATCH
from rayirl.agents.replay import ReplayBuffer
from rayirl.irl.reward_learner import RewardLearner
from rayirl.nn.compiled import CompiledAdam, CompiledMLP, Gradients, summed


class CompiledRewardLearner(RewardLearner):
    """For an objective that has a `gradient`. It samples several steps' minibatches at once."""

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
                gradients = self.gradients(mlp, inputs, factor[:, :, index], generator)
                optimizer.step(gradients, self.params.reward_lr * decay)
        return None

    def gradients(
        self, mlp: CompiledMLP, features: np.ndarray, factor: np.ndarray, generator: Generator
    ) -> Gradients:
        """Return the gradients of one step's loss.

        `features` [2 B, F] are the agent's and then the expert's. `factor` [2, B] is their c.
        """
        assert self.objective.gradient
        outputs, kept = mlp.forward(features)
        by_outputs = self.objective.gradient(outputs.reshape(2, -1), factor)
        gradients = mlp.parameter_gradients(kept, by_outputs.reshape(-1, 1))
        if weight := self.params.gradient_penalty:
            agent, expert = np.split(features, 2)
            fraction = torch.rand(len(agent), 1, generator=generator).numpy()
            between = agent + fraction * (expert - agent)
            gradients = summed(gradients, penalty_gradients(mlp, between, weight))
        return gradients


def penalty_gradients(mlp: CompiledMLP, inputs: np.ndarray, weight: float) -> Gradients:
    """Return the gradients of `weight` E |grad f(x)|^2, without the last input, for a ReLU network.

    While no unit switches, grad f is a product of the weight matrices, and no bias is part of it.
    """
    outputs, kept = mlp.forward(inputs)
    by_layer_outputs = mlp.backward(kept, np.ones_like(outputs))
    tangent = by_layer_outputs[0] @ mlp.layers[0][0] * (2 * weight / len(inputs))
    tangent[:, -1] = 0
    gradients = []
    for (matrix, bias), by_outputs, activation in zip(
        mlp.layers, by_layer_outputs, [*kept.inputs[1:], outputs], strict=True
    ):
        gradients += [by_outputs.T @ tangent, np.zeros_like(bias)]
        tangent = tangent @ matrix.T * (activation > 0)
    return gradients
