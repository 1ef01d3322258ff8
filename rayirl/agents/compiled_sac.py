"""The gradients of soft actor-critic on NumPy views, for a CPU. `SACUpdate`'s are the reference."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy.special import expit

from rayirl.agents.actor_critic import (
    LOG_PROB_CONSTANT,
    MAX_LOG_STD,
    MIN_LOG_STD,
    ActorCritic,
    Critic,
)
from rayirl.agents.conservative import cloning_gradient
from rayirl.agents.update import AuxiliaryLoss
from rayirl.nn.compiled import CompiledMLP, Gradients, view
from rayirl.returns.compiled import CompiledFamily


class CompiledSAC:
    """For critics that rank actions by the mean. Actions are [B, columns], within [-1, 1]."""

    def __init__(
        self,
        network: ActorCritic,
        family: CompiledFamily,
        target_entropy: float,
        conservative_weight: float,
        auxiliary_loss: AuxiliaryLoss | None,
    ) -> None:
        self.family, self.target_entropy = family, target_entropy
        self.conservative_weight, self.auxiliary_loss = conservative_weight, auxiliary_loss
        self.actor = CompiledMLP.of(network.actor.layers)
        self.critics = [cast(Critic, critic).compiled() for critic in network.critics]
        self.log_temperature = view(network.log_temperature)
        self.varies = view(network.action_gain) > 0

    def critic_gradients(
        self, features: np.ndarray, action: np.ndarray, targets: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        """Return the critics' mean losses [B], and the gradients of their weighted sum."""
        inputs, count = self._critic_inputs(features, action), len(self.critics)
        total, gradients = np.zeros_like(weight), []
        for critic in self.critics:
            outputs, kept = critic.forward(inputs)
            losses, (by_outputs,) = self.family.loss(outputs, targets, weight / count)
            gradients.append(critic.parameter_gradient(kept, by_outputs))
            total += losses
        return total / count, gradients

    def actor_gradients(
        self,
        critic_index: int,
        features: np.ndarray,
        logged: np.ndarray,
        noise: np.ndarray,
        auxiliary: Sequence[np.ndarray],
    ) -> tuple[np.ndarray, Gradients]:
        """Return log pi [B], and the gradients by the actor's parameters and the temperature."""
        (rows, columns), critic = noise.shape, self.critics[critic_index]
        outputs, kept = self.actor.forward(features)
        fraction = expit(outputs[:, columns:] + 1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * fraction
        offset = np.exp(log_std) * noise
        pre_tanh = outputs[:, :columns] + offset
        action, log_jacobian = np.tanh(pre_tanh), 2 * np.logaddexp(pre_tanh, -pre_tanh)
        log_pi = (log_jacobian - log_std - (noise**2 / 2 + LOG_PROB_CONSTANT)).sum(1)

        values, critic_kept = critic.forward(self._critic_inputs(features, action))
        (by_values,) = self.family.mean_gradients(values, np.full_like(log_pi, -1 / rows))
        by_action = critic.input_gradient(critic_kept, by_values)[:, -columns:] * self.varies
        if self.conservative_weight:
            by_action += self.conservative_weight * cloning_gradient(action, logged, self.varies)
        by_log_pi = np.exp(self.log_temperature) / rows
        by_mean = by_action * (1 - action**2) + 2 * by_log_pi * action
        by_fraction = (by_mean * offset - by_log_pi) * (MAX_LOG_STD - MIN_LOG_STD)
        by_outputs = np.concatenate([by_mean, by_fraction * fraction * (1 - fraction)], 1)
        gradient = self.actor.parameter_gradient(kept, by_outputs)
        if auxiliary:
            gradient += self._auxiliary_gradient(columns, *auxiliary)
        return log_pi, [gradient, -log_pi.mean(keepdims=True) - self.target_entropy]

    def _auxiliary_gradient(
        self, columns: int, inputs: np.ndarray, *labels: np.ndarray
    ) -> np.ndarray:
        assert self.auxiliary_loss
        outputs, kept = self.actor.forward(inputs)
        mode, by_outputs = np.tanh(outputs[:, :columns]), np.zeros_like(outputs)
        by_outputs[:, :columns] = self.auxiliary_loss.gradient(mode, *labels) * (1 - mode**2)
        return self.actor.parameter_gradient(kept, by_outputs)

    def _critic_inputs(self, features: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.concatenate([features, action * self.varies], 1)
