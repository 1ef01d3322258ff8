"""A Q-network on NumPy views of its weights, for a CPU. The torch module is its reference."""

import numpy as np

from rayirl.agents.network import QHead
from rayirl.nn.compiled import Activations, CompiledMLP, Gradients
from rayirl.nn.layers import MLP
from rayirl.returns.compiled import CompiledFamily


class CompiledQNetwork:
    """The hidden layers and the head of a Q-network or a critic, with its return family."""

    def __init__(self, trunk: MLP, head: QHead, family: CompiledFamily) -> None:
        self.mlp, self.family = CompiledMLP.of(trunk, head.linear), family
        (self.actions, self.size), self.dueling = head.shape, head.dueling

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, Activations]:
        """Map normalised observations [B, features] to the return family's outputs [B, A, P]."""
        flat, kept = self.mlp.forward(inputs)
        outputs = flat.reshape(len(inputs), -1, self.size)
        if self.dueling:
            value, advantages = outputs[:, :1], outputs[:, 1:]
            outputs = advantages + (value - advantages.mean(1, keepdims=True))
        return outputs, kept

    def parameter_gradients(self, kept: Activations, gradient: np.ndarray) -> Gradients:
        """From the `gradient` [B, A, P] by the outputs, return that by each layer's parameters."""
        if self.dueling:
            by_value = gradient.sum(1, keepdims=True)
            gradient = np.concatenate([by_value, gradient - by_value / self.actions], 1)
        return self.mlp.parameter_gradients(kept, gradient.reshape(len(gradient), -1))
