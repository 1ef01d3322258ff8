"""The losses of quantiles and of a categorical distribution. `losses.py` is their reference."""

import math

import numpy as np
from numba import float32 as f32

from rayirl.returns.kernels.blocks import BLOCK, read_block, write_block
from rayirl.returns.kernels.functions import exp
from rayirl.utils.compiling import kernel


@kernel
def quantile_loss(
    x: np.ndarray, levels: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pinball losses [B] of `x` [B, N] against `y` [B, M], and their gradients by x."""
    (rows, count), targets = x.shape, y.shape[1]
    losses, gradients = np.empty((rows, 1), f32), np.empty((rows, count), f32)
    x_block, y_block = np.empty((count, BLOCK), f32), np.empty((targets, BLOCK), f32)
    share = f32(1 / (count * targets))
    for start in range(0, rows, BLOCK):
        read_block(x, start, x_block)
        read_block(y, start, y_block)
        loss, gradient = np.zeros((1, BLOCK), f32), np.zeros((count, BLOCK), f32)
        for i in range(count):
            if_below, if_above = share * (f32(1) - levels[i]), -share * levels[i]
            for j in range(targets):
                for b in range(BLOCK):
                    error = x_block[i, b] - y_block[j, b]
                    slope = if_below if error > 0 else if_above
                    gradient[i, b] += slope
                    loss[0, b] += slope * error
        write_block(loss, start, losses)
        write_block(gradient, start, gradients)
    return losses[:, 0], gradients


@kernel
def softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax of each row of [B, N], and its logsumexp [B]."""
    rows, count = logits.shape
    masses, log_total = np.empty((rows, count), f32), np.empty(rows, f32)
    for b in range(rows):
        top, total = logits[b, 0], f32(0)
        for i in range(count):
            top = max(top, logits[b, i])
        for i in range(count):
            masses[b, i] = exp(logits[b, i] - top)
            total += masses[b, i]
        for i in range(count):
            masses[b, i] /= total
        log_total[b] = top + math.log(total)
    return masses, log_total


@kernel
def project(values: np.ndarray, masses: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Project atoms [B, M] onto an even `support` [N], as [B, N]."""
    last = len(support) - 1
    projected, density = np.zeros((len(values), last + 1), f32), last / (support[last] - support[0])
    for b in range(len(values)):
        for i in range(values.shape[1]):
            position = min(max((values[b, i] - support[0]) * density, 0), last)
            lower = min(int(position), last - 1) if position > 0 else 0
            upward = masses[b, i] * f32(position - lower)
            projected[b, lower] += masses[b, i] - upward
            projected[b, lower + 1] += upward
    return projected
