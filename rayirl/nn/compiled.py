"""An MLP and Adam on NumPy views of torch's tensors, with gradients that are written out.

On a CPU, torch spends far longer dispatching a small network's operations than computing them.
These classes train the same weights and moments in place, by BLAS and numba's kernels. They are
built anew for each use, since a view would not follow a module that is copied or moved.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from rayirl.nn import kernels
from rayirl.nn.adam import Adam
from rayirl.nn.layers import MLP, ObservationNormalizer

Gradients = list[np.ndarray]


def view(tensor: Tensor) -> np.ndarray:
    """Return an array that shares the memory of a tensor on the CPU."""
    return tensor.detach().numpy()


@contextmanager
def blas_threads() -> Iterator[None]:
    """Within the block, give NumPy's matrix products as many threads as torch has."""
    with _blas().limit(limits=torch.get_num_threads()):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class Activations(NamedTuple):
    """What a forward pass keeps for the backward pass."""

    inputs: list[np.ndarray]
    """Those of each linear layer."""
    normalised: list[tuple[np.ndarray, np.ndarray]]
    """The output of each LayerNorm, and its 1 / std."""


class CompiledMLP:
    """Linear `layers`, with any LayerNorm and a ReLU after each but the last."""

    def __init__(self, layers: Iterable[Any], layer_norm: bool = True) -> None:
        self.layers = [(view(layer.weight), view(layer.bias)) for layer in layers]
        self.layer_norm = layer_norm

    @classmethod
    def of(cls, mlp: MLP, *output_layer: nn.Linear) -> Self:
        """View an MLP. Give an `output_layer` if it has none."""
        return cls([*mlp, *output_layer], mlp.layer_norm)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.forward(x)[0]

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, Activations]:
        """Map inputs [B, inputs] to outputs [B, outputs]."""
        kept = Activations([x], [])
        for weight, bias in self.layers[:-1]:
            z = x @ weight.T
            if self.layer_norm:
                x, rstd = kernels.layer_norm_relu(z, bias)
                kept.normalised.append((z, rstd))
            else:
                x = np.maximum(np.add(z, bias, out=z), 0, out=z)
            kept.inputs.append(x)
        weight, bias = self.layers[-1]
        outputs = x @ weight.T
        outputs += bias
        return outputs, kept

    def backward(self, kept: Activations, gradient: np.ndarray) -> Gradients:
        """From the `gradient` by the outputs, return that by each linear layer's outputs."""
        gradients = [gradient]
        for index in range(len(self.layers) - 1, 0, -1):
            gradient = gradient @ self.layers[index][0]
            if self.layer_norm:
                kernels.layer_norm_relu_backward(gradient, *kept.normalised[index - 1])
            else:
                gradient *= kept.inputs[index] > 0
            gradients.append(gradient)
        return gradients[::-1]

    def parameter_gradients(self, kept: Activations, gradient: np.ndarray) -> Gradients:
        """From the `gradient` by the outputs, return that by each layer's weight and bias."""
        gradients = []
        for x, by_outputs in zip(kept.inputs, self.backward(kept, gradient), strict=True):
            gradients += [by_outputs.T @ x, kernels.column_sums(by_outputs)]
        return gradients

    def input_gradient(self, kept: Activations, gradient: np.ndarray) -> np.ndarray:
        """From the `gradient` by the outputs, return that by the inputs."""
        return self.backward(kept, gradient)[0] @ self.layers[0][0]


class CompiledNormalizer:
    def __init__(self, normalizer: ObservationNormalizer) -> None:
        buffers = normalizer.shift, normalizer.gain, normalizer.offsets
        self.statistics = *map(view, buffers), normalizer.numbers + normalizer.one_hot

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return kernels.normalize(np.require(obs, np.float32, "CW"), *self.statistics)


class CompiledAdam:
    def __init__(self, optimizer: Adam) -> None:
        tensors = zip(optimizer.parameters, *optimizer.moments.values(), strict=True)
        self.arrays = [[view(tensor.view(-1)) for tensor in each] for each in tensors]

    def step(self, gradients: Sequence[np.ndarray], lr: float) -> None:
        for arrays, gradient in zip(self.arrays, gradients, strict=True):
            kernels.adam(*arrays, gradient.ravel(), lr)


def summed(first: Gradients, second: Gradients) -> Gradients:
    return [a + b for a, b in zip(first, second, strict=True)]
