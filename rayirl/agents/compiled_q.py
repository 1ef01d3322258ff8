"""A Q-network on NumPy views of its weights, for a CPU. The torch module is its reference."""

import numpy as np

from rayirl.agents.network import QHead
from rayirl.nn.compiled import Activations, CompiledMLP
from rayirl.nn.layers import MLP
from rayirl.returns.compiled import CompiledFamily


class CompiledQNetwork:
    """The hidden layers and the head of a Q-network or a critic, with its return family."""

    def __init__(self, trunk: MLP, head: QHead, family: CompiledFamily) -> None:
        self.mlp, self.family = CompiledMLP.of(trunk, head.linear), family
        (self.actions, self.size), self.dueling = head.shape, head.dueling

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Map normalised observations [B, features] to the return family's outputs [B, A, P]."""
        return self._per_action(self.mlp(inputs))

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, Activations]:
        """Return those outputs, and what `parameter_gradient` needs."""
        flat, kept = self.mlp.forward(inputs)
        return self._per_action(flat), kept

    def _per_action(self, flat: np.ndarray) -> np.ndarray:
        outputs = flat.reshape(len(flat), self.actions + self.dueling, self.size)
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return advantages + (value - advantages.mean(1, keepdims=True))

    def parameter_gradient(self, kept: Activations, gradient: np.ndarray) -> np.ndarray:
        """From the `gradient` [B, A, P] by the outputs, return that by the parameters."""
        if self.dueling:
            by_value = gradient.sum(1, keepdims=True)
            gradient = np.concatenate([by_value, gradient - by_value / self.actions], 1)
        return self.mlp.parameter_gradient(kept, gradient.reshape(len(gradient), -1))
