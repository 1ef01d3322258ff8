"""The elementwise parts of an MLP and of Adam, as compiled loops over float32 arrays."""

import math

import numpy as np
from numba import float32 as f32

from rayirl.nn.adam import BETA1, BETA2, EPSILON
from rayirl.nn.layers import MAX_STANDARDISED
from rayirl.utils.compiling import kernel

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
def layer_norm_relu(z: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace `z` [B, F] by LayerNorm(z + bias), and return its ReLU and each row's 1 / std."""
    rows, width = z.shape
    h, rstd = np.empty((rows, width), f32), np.empty(rows, f32)
    for b in range(rows):
        total = squares = f32(0)
        for i in range(width):
            total += z[b, i] + bias[i]
        mean = total / f32(width)
        for i in range(width):
            z[b, i] += bias[i] - mean
            squares += z[b, i] * z[b, i]
        rstd[b] = squares / f32(width) + f32(LAYER_NORM_EPSILON)
    for b in range(rows):
        rstd[b] = f32(1) / math.sqrt(rstd[b])
    for b in range(rows):
        factor = rstd[b]
        for i in range(width):
            z[b, i] = y = z[b, i] * factor
            h[b, i] = f32(0) if y < 0 else y
    return h, rstd


@kernel
def layer_norm_relu_backward(gradient: np.ndarray, y: np.ndarray, rstd: np.ndarray) -> None:
    """Replace the `gradient` [B, F] by ReLU(y) with that by z, where y = LayerNorm(z)."""
    rows, width = y.shape
    for b in range(rows):
        total = along_y = f32(0)
        for i in range(width):
            gradient[b, i] = g = gradient[b, i] * f32(y[b, i] > 0)
            total += g
            along_y += g * y[b, i]
        mean, along_y, factor = total / f32(width), along_y / f32(width), rstd[b]
        for i in range(width):
            gradient[b, i] = factor * (gradient[b, i] - mean - along_y * y[b, i])


@kernel
def column_sums(matrix: np.ndarray) -> np.ndarray:
    sums = np.zeros(matrix.shape[1], f32)
    for b in range(len(matrix)):
        for i in range(len(sums)):
            sums[i] += matrix[b, i]
    return sums


@kernel
def adam(
    parameter: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    steps: np.ndarray,
    gradient: np.ndarray,
    lr: float,
) -> None:
    """Take a step of Adam in place. All arrays are flat, and `steps` [1] counts the steps."""
    steps[0] += 1
    step_size = f32(lr / (1 - BETA1 ** steps[0]))
    correction = f32(1 / math.sqrt(1 - BETA2 ** steps[0]))
    for i in range(len(parameter)):
        m = f32(BETA1) * first[i] + f32(1 - BETA1) * gradient[i]
        v = f32(BETA2) * second[i] + f32(1 - BETA2) * gradient[i] * gradient[i]
        first[i] = f32(0) if abs(m) < f32(TINY) else m
        second[i] = f32(0) if v < f32(TINY) else v
        parameter[i] -= step_size * m / (math.sqrt(v) * correction + f32(EPSILON))
