"""An MLP's forward and backward pass and Adam's step, compiled, on contiguous float32 arrays.

`weights` and `biases` are tuples with an array for each linear layer. Each layer but the last is
followed by a ReLU, and with `layer_norm` first by a LayerNorm.
"""

import math

import numpy as np
from numba import float32 as f32

from rayirl.nn.adam import BETA1, BETA2, EPSILON
from rayirl.nn.layers import MAX_STANDARDISED
from rayirl.utils.compiling import kernel

Layers = tuple[np.ndarray, ...]
LAYER_NORM_EPSILON = 1e-5
TINY = 1e-30
"""Adam's moments are rounded to 0 below this, since CPUs are slow on denormal numbers."""


@kernel
def normalize(
    obs: np.ndarray, shift: np.ndarray, gain: np.ndarray, offsets: np.ndarray, features: int
) -> np.ndarray:
    """Return `ObservationNormalizer`'s inputs [B, features] for encoded observations."""
    inputs, numbers, limit = np.zeros((len(obs), features), f32), len(shift), f32(MAX_STANDARDISED)
    for b in range(len(obs)):
        for i in range(numbers):
            inputs[b, i] = min(max((obs[b, i] - shift[i]) * gain[i], -limit), limit)
        for i in range(len(offsets)):
            column = numbers + offsets[i] + int(obs[b, numbers + i])
            if numbers <= column < features:  # Nothing else checks the bounds.
                inputs[b, column] = 1
    return inputs


@kernel
def _layer_norm(z: np.ndarray, rstd: np.ndarray) -> None:
    """Standardise each row of `z` [B, F] in place, and fill `rstd` [B] with its 1 / std."""
    rows, width = z.shape
    for b in range(rows):
        total = squares = f32(0)
        for i in range(width):
            total += z[b, i]
        mean = total / f32(width)
        for i in range(width):
            z[b, i] -= mean
            squares += z[b, i] * z[b, i]
        rstd[b] = squares / f32(width) + f32(LAYER_NORM_EPSILON)
    for b in range(rows):
        rstd[b] = f32(1) / math.sqrt(rstd[b])
    for b in range(rows):
        factor = rstd[b]
        for i in range(width):
            z[b, i] *= factor


@kernel
def _layer_norm_backward(gradient: np.ndarray, y: np.ndarray, rstd: np.ndarray) -> None:
    """Replace the `gradient` [B, F] by y = LayerNorm(z) with that by z."""
    rows, width = y.shape
    for b in range(rows):
        total = along_y = f32(0)
        for i in range(width):
            total += gradient[b, i]
            along_y += gradient[b, i] * y[b, i]
        mean, along_y, factor = total / f32(width), along_y / f32(width), rstd[b]
        for i in range(width):
            gradient[b, i] = factor * (gradient[b, i] - mean - along_y * y[b, i])


@kernel
def _linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    np.dot(x, weight.T, out)
    for b in range(len(out)):
        for i in range(len(bias)):
            out[b, i] += bias[i]


@kernel
def _hidden(kept: np.ndarray, rows: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return views of a layer's ReLU's input and output, [B, F], and its LayerNorm's 1 / std."""
    size = rows * width
    y, h = kept[:size].reshape(rows, width), kept[size : 2 * size].reshape(rows, width)
    return y, h, kept[2 * size : 2 * size + rows]


@kernel
def forward(
    weights: Layers, biases: Layers, layer_norm: bool, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs [B, outputs], and the activations for `backward`, a row for each layer."""
    rows, depth, widest = len(x), len(weights) - 1, 0
    for layer in range(depth):
        widest = max(widest, len(biases[layer]))
    kept = np.empty((depth, rows * (2 * widest + 1)), f32)
    for layer in range(depth):
        y, h, rstd = _hidden(kept[layer], rows, len(biases[layer]))
        _linear(x, weights[layer], biases[layer], y)
        if layer_norm:
            _layer_norm(y, rstd)
        for b in range(rows):
            for i in range(y.shape[1]):
                h[b, i] = f32(0) if y[b, i] < 0 else y[b, i]
        x = h
    outputs = np.empty((rows, len(biases[depth])), f32)
    _linear(x, weights[depth], biases[depth], outputs)
    return outputs, kept


@kernel
def backward(
    weights: Layers,
    layer_norm: bool,
    x: np.ndarray,
    kept: np.ndarray,
    gradient: np.ndarray,
    by_parameters: np.ndarray,
) -> np.ndarray:
    """From the `gradient` by the outputs, return that by the first linear layer's outputs.

    Unless `by_parameters` is empty, it is filled with that by each weight and bias in turn.
    """
    rows, end = len(x), len(by_parameters)
    for layer in range(len(weights) - 1, -1, -1):
        outputs, inputs = weights[layer].shape
        y, h, rstd = _hidden(kept[layer - 1], rows, inputs) if layer else (x, x, by_parameters)
        if len(by_parameters):
            by_bias, start = by_parameters[end - outputs : end], end - outputs * (inputs + 1)
            np.dot(gradient.T, h, by_parameters[start : end - outputs].reshape(outputs, inputs))
            for i in range(outputs):
                by_bias[i] = 0
            for b in range(rows):
                for i in range(outputs):
                    by_bias[i] += gradient[b, i]
            end = start
        if layer:
            gradient = np.dot(gradient, weights[layer])
            for b in range(rows):
                for i in range(inputs):
                    gradient[b, i] *= f32(y[b, i] > 0)
            if layer_norm:
                _layer_norm_backward(gradient, y, rstd)
    return gradient


@kernel
def take_actions(outputs: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Return the outputs [B, P] of each of the first rows' `action` [B], from [B or more, A, P]."""
    taken = np.empty((len(action), outputs.shape[2]), f32)
    for b in range(len(action)):
        for i in range(outputs.shape[2]):
            taken[b, i] = outputs[b, action[b], i]
    return taken


@kernel
def add_at_actions(outputs: np.ndarray, action: np.ndarray, values: np.ndarray) -> None:
    """Add `values` [B, P] to the entries of `outputs` that `take_actions` returns."""
    for b in range(len(action)):
        for i in range(outputs.shape[2]):
            outputs[b, action[b], i] += values[b, i]


@kernel
def adam(
    parameter: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    steps: np.ndarray,
    gradients: np.ndarray,
    start: int,
    lr: float,
) -> None:
    """Take a step of Adam in place. All arrays are flat, and `steps` [1] counts the steps.

    This parameter's part of `gradients` begins at `start`.
    """
    gradient = gradients[start : start + len(parameter)]
    steps[0] += 1
    step_size = f32(lr / (1 - BETA1 ** steps[0]))
    correction = f32(1 / math.sqrt(1 - BETA2 ** steps[0]))
    for i in range(len(parameter)):
        m = f32(BETA1) * first[i] + f32(1 - BETA1) * gradient[i]
        v = f32(BETA2) * second[i] + f32(1 - BETA2) * gradient[i] * gradient[i]
        first[i] = f32(0) if abs(m) < f32(TINY) else m
        second[i] = f32(0) if v < f32(TINY) else v
        parameter[i] -= step_size * m / (math.sqrt(v) * correction + f32(EPSILON))
