"""An MLP and Adam on NumPy views of torch's tensors, with gradients that are written out.

On a CPU, torch spends far longer dispatching a small network's operations than computing them.
These classes train the same weights and moments in place, by BLAS and numba's kernels. They are
built anew for each use, since a view would not follow a module that is copied or moved.
A gradient by parameters is one flat array, in the order of the module's parameters.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from itertools import accumulate
from typing import Any, Self

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from rayirl.nn import kernels
from rayirl.nn.adam import Adam
from rayirl.nn.layers import MLP, ObservationNormalizer

ROWS_AT_ONCE = 128
Gradients = list[np.ndarray]


def view(tensor: Tensor) -> np.ndarray:
    """Return an array that shares the memory of a tensor on the CPU."""
    return tensor.detach().numpy()


@contextmanager
def blas_threads() -> Iterator[None]:
    """Within the block, give the kernels' matrix products as many threads as torch has."""
    with _blas().limit(limits=torch.get_num_threads()):
        yield


@cache
def _blas() -> ThreadpoolController:
    import_module("scipy.linalg.cython_blas")  # The BLAS that numba calls, which it loads late.
    return ThreadpoolController().select(user_api="blas")


Activations = tuple[np.ndarray, np.ndarray]
"""What a forward pass keeps for the backward pass: its inputs, and the hidden layers' values."""


class CompiledMLP:
    """Linear `layers`, with any LayerNorm and a ReLU after each but the last."""

    def __init__(self, layers: Sequence[Any], layer_norm: bool = True) -> None:
        self.weights = tuple(view(layer.weight) for layer in layers)
        self.biases = tuple(view(layer.bias) for layer in layers)
        self.layer_norm = layer_norm

    @cached_property
    def size(self) -> int:
        """The number of its parameters."""
        return sum(each.size for each in self.weights + self.biases)

    @classmethod
    def of(cls, mlp: MLP, *output_layer: nn.Linear) -> Self:
        """View an MLP. Give an `output_layer` if it has none."""
        return cls([*mlp, *output_layer], mlp.layer_norm)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map inputs [B, inputs] to outputs [B, outputs], in parts that stay in the CPU's cache."""
        if len(x) <= ROWS_AT_ONCE:
            return self.forward(x)[0]
        parts = (x[start : start + ROWS_AT_ONCE] for start in range(0, len(x), ROWS_AT_ONCE))
        return np.concatenate([self.forward(part)[0] for part in parts])

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, Activations]:
        """Return the outputs, and what the gradients need."""
        x = np.ascontiguousarray(x)
        outputs, hidden = kernels.forward(self.weights, self.biases, self.layer_norm, x)
        return outputs, (x, hidden)

    def parameter_gradient(self, kept: Activations, gradient: np.ndarray) -> np.ndarray:
        """From the `gradient` by the outputs, return that by the parameters."""
        by_parameters = np.empty(self.size, np.float32)
        kernels.backward(self.weights, self.layer_norm, *kept, gradient, by_parameters)
        return by_parameters

    def input_gradient(self, kept: Activations, gradient: np.ndarray) -> np.ndarray:
        """From the `gradient` by the outputs, return that by the inputs."""
        nothing = np.empty(0, np.float32)
        by_first = kernels.backward(self.weights, self.layer_norm, *kept, gradient, nothing)
        return by_first @ self.weights[0]


class CompiledNormalizer:
    def __init__(self, normalizer: nn.Module) -> None:
        assert type(normalizer) is ObservationNormalizer
        buffers = normalizer.shift, normalizer.gain, normalizer.offsets
        self.statistics = *map(view, buffers), normalizer.numbers + normalizer.one_hot

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return kernels.normalize(np.array(obs, np.float32, order="C"), *self.statistics)


class CompiledAdam:
    def __init__(self, optimizer: Adam) -> None:
        tensors = zip(optimizer.parameters, *optimizer.moments.values(), strict=True)
        self.arrays = [[view(tensor).reshape(-1) for tensor in each] for each in tensors]
        *self.starts, self.size = accumulate((len(each[0]) for each in self.arrays), initial=0)

    def step(self, gradients: Sequence[np.ndarray], lr: float) -> None:
        """Take a step. `gradients` are flat, and together cover all parameters in their order."""
        flat = gradients[0] if len(gradients) == 1 else np.concatenate(gradients)
        assert len(flat) == self.size
        for (parameter, first, second, steps), start in zip(self.arrays, self.starts, strict=True):
            kernels.adam(parameter, first, second, steps, flat, start, lr)
