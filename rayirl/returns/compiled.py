"""The return families on NumPy arrays, with their gradients written out.

Each is tested against autograd on the `ReturnFamily` whose `compiled` method builds it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from rayirl.nn.compiled import CompiledMLP, Gradients
from rayirl.returns.kernels import atoms, flow

TINY_MASS = 1e-30


class CompiledFamily(ABC):
    """Its gradients are by the outputs, and then by any parameters of the family's own."""

    @abstractmethod
    def means(self, outputs: np.ndarray) -> np.ndarray:
        """Return the mean [*batch] of each distribution, from outputs [*batch, P]."""

    @abstractmethod
    def mean_gradients(self, outputs: np.ndarray, weight: np.ndarray) -> Gradients:
        """Return the gradients of the sum of the `means`, each times its `weight` [*batch]."""

    @abstractmethod
    def loss(
        self, outputs: np.ndarray, targets: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        """Return the losses [B] of outputs [B, P], and the gradients of their weighted sum."""


class _LinearMean(CompiledFamily, ABC):
    """A family whose mean is the product of its outputs with `coefficients` [P]."""

    coefficients: np.ndarray

    def means(self, outputs: np.ndarray) -> np.ndarray:
        return outputs @ self.coefficients

    def mean_gradients(self, outputs: np.ndarray, weight: np.ndarray) -> Gradients:
        return [weight[..., None] * self.coefficients]


class CompiledScalar(_LinearMean):
    coefficients = np.ones(1, np.float32)

    def __init__(self, delta: float) -> None:
        self.delta = delta

    def loss(
        self, outputs: np.ndarray, targets: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        error = outputs[:, 0] - targets
        clipped = error.clip(-self.delta, self.delta)
        return clipped * (error - clipped / 2), [(weight * clipped)[:, None]]


class CompiledQuantiles(_LinearMean):
    def __init__(self, levels: np.ndarray) -> None:
        self.levels, self.coefficients = levels, np.full_like(levels, 1 / len(levels))

    def loss(
        self, outputs: np.ndarray, targets: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        losses, gradient = atoms.quantile_loss(outputs, self.levels, targets)
        return losses, [gradient * weight[:, None]]


class CompiledFlow(_LinearMean):
    """A centred flow of one layer."""

    def __init__(self, outputs: int, edges: np.ndarray, loss_weights: np.ndarray) -> None:
        self.edges, self.loss_weights = edges, loss_weights
        self.coefficients = np.zeros(outputs, np.float32)
        self.coefficients[-2] = 1

    def means(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., -2]

    def loss(
        self, outputs: np.ndarray, targets: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        flat = targets.reshape(len(targets), -1)
        losses, gradient = flow.cramer(outputs, True, flat, self.edges, self.loss_weights)
        return losses, [gradient * weight[:, None]]


class CompiledCategorical(CompiledFamily):
    def __init__(self, support: np.ndarray) -> None:
        self.support = support

    def masses(self, outputs: np.ndarray) -> np.ndarray:
        return atoms.softmax(outputs.reshape(-1, len(self.support)))[0].reshape(outputs.shape)

    def means(self, outputs: np.ndarray) -> np.ndarray:
        return self.masses(outputs) @ self.support

    def mean_gradients(self, outputs: np.ndarray, weight: np.ndarray) -> Gradients:
        masses = self.masses(outputs)
        return [weight[..., None] * masses * (self.support - (masses @ self.support)[..., None])]

    def loss(
        self, outputs: np.ndarray, targets: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        masses, log_total = atoms.softmax(outputs)
        losses = np.vecdot(targets, np.log(targets + TINY_MASS) - outputs) + log_total
        return losses, [(masses - targets) * weight[:, None]]


class CompiledImplicitQuantiles(CompiledFamily):
    """phi(tau) = `scale` tanh(embedding(cos(`frequencies` tau))). A mean is over `mean_levels`."""

    def __init__(
        self, embedding: CompiledMLP, frequencies: np.ndarray, scale: float, mean_levels: np.ndarray
    ) -> None:
        self.embedding, self.frequencies = embedding, frequencies
        self.scale, self.mean_levels = scale, mean_levels

    def means(self, outputs: np.ndarray) -> np.ndarray:
        return outputs @ self._phi(self.mean_levels)[0].mean(0)

    def mean_gradients(self, outputs: np.ndarray, weight: np.ndarray) -> Gradients:
        phi, backward = self._phi(self.mean_levels)
        by_phi = weight.ravel() @ outputs.reshape(weight.size, -1) / len(phi)
        return [weight[..., None] * phi.mean(0), *backward(by_phi)]

    def loss(
        self, outputs: np.ndarray, targets: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, Gradients]:
        y, levels = targets[:, 0].copy(), targets[0, 1]
        phi, backward = self._phi(levels)
        losses, gradient = atoms.quantile_loss(outputs @ phi.T, levels, y)
        gradient *= weight[:, None]
        return losses, [gradient @ phi, *backward(gradient.T @ outputs)]

    def _phi(self, levels: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], Gradients]]:
        """Return phi [N, P], and a map from a gradient by it to those by its parameters."""
        before, kept = self.embedding.forward(np.cos(levels[:, None] * self.frequencies))
        tanh = np.tanh(before)

        def backward(by_phi: np.ndarray) -> Gradients:
            return [self.embedding.parameter_gradient(kept, self.scale * by_phi * (1 - tanh**2))]

        return self.scale * tanh, backward
