"""The one-layer flow and its Cramér gradient.

`returns/flow.py` and `losses.py` are the reference that these are tested against. A row of
`outputs` is [K logits, K means, K raw widths, loc, raw scale]. With `centred`, loc is the mean, and
otherwise the middle of the range. All arrays are float32, and private functions take blocks.
"""

import math

import numpy as np
from numba import float32 as f32

from rayirl.returns.kernels.blocks import BLOCK, read_block, write_block
from rayirl.returns.kernels.functions import exp, normal, softplus
from rayirl.utils.compiling import kernel

LEAK = 1e-3
MIN_SIGMA = 0.01  # A floor of 0.1 would leave a tenth of the mass between separate modes.


@kernel
def _mixture(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax w of the logits, and the softplus sigma of the raw widths: [K, BLOCK]."""
    components = len(outputs) // 3
    w, sigma = np.empty((components, BLOCK), f32), np.empty((components, BLOCK), f32)
    top, total = np.zeros(BLOCK, f32), np.zeros(BLOCK, f32)
    for k in range(components):
        for b in range(BLOCK):
            top[b] = outputs[k, b] if k == 0 or outputs[k, b] > top[b] else top[b]
    for k in range(components):
        for b in range(BLOCK):
            w[k, b] = exp(max(outputs[k, b] - top[b], f32(-40)))
            total[b] += w[k, b]
            sigma[k, b] = softplus(outputs[2 * components + k, b]) + f32(MIN_SIGMA)
    for k in range(components):
        for b in range(BLOCK):
            w[k, b] /= total[b]
    return w, sigma


@kernel
def _component_mean(mu: float, sigma: float) -> tuple[float, float, float]:
    """Return E Phi((z - mu) / sigma) - 1/2 for z ~ N(0, 1), and its derivatives by mu and sigma."""
    shrink = f32(1) / math.sqrt(f32(1) + sigma * sigma)
    value, density = normal(-mu * shrink)
    return value, -density * shrink, density * mu * sigma * shrink * shrink * shrink


@kernel
def _push(
    outputs: np.ndarray,
    w: np.ndarray,
    sigma: np.ndarray,
    centred: bool,
    z: np.ndarray,
    cdf: np.ndarray,
    density: np.ndarray,
) -> np.ndarray:
    """Return f(z) [N, BLOCK], and fill `cdf` and `density` [K, N, BLOCK] for each component."""
    components, last = len(w), len(outputs) - 1
    x, loc = np.zeros((len(z), BLOCK), f32), np.zeros(BLOCK, f32)
    height, sharpness = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for k in range(components):
        mu = outputs[components + k]
        for b in range(BLOCK):
            height[b], sharpness[b] = w[k, b] * abs(outputs[last, b]), f32(1) / sigma[k, b]
            loc[b] -= f32(centred) * height[b] * _component_mean(mu[b], sigma[k, b])[0]
        for i in range(len(z)):
            for b in range(BLOCK):
                value, slope = normal((z[i, b] - mu[b]) * sharpness[b])
                cdf[k, i, b], density[k, i, b] = value, slope
                x[i, b] += height[b] * value
    for i in range(len(z)):
        for b in range(BLOCK):
            x[i, b] += outputs[last - 1, b] + loc[b] + f32(LEAK) * z[i, b]
    return x


@kernel
def push(outputs: np.ndarray, centred: bool, z: np.ndarray) -> np.ndarray:
    """Return f(z) [B, N], from outputs [B, P] and `z` [B, N]."""
    size, count = outputs.shape[1], z.shape[1]
    block, z_block = np.empty((size, BLOCK), f32), np.empty((count, BLOCK), f32)
    cdf, x = np.empty((size // 3, count, BLOCK), f32), np.empty((len(z), count), f32)
    density = np.empty((size // 3, count, BLOCK), f32)
    for start in range(0, len(outputs), BLOCK):
        read_block(outputs, start, block)
        read_block(z, start, z_block)
        w, sigma = _mixture(block)
        write_block(_push(block, w, sigma, centred, z_block, cdf, density), start, x)
    return x


@kernel
def _cramer(x: np.ndarray, y: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Cramér distances [1, BLOCK] of sorted quantiles, and y's CDF at x [N, BLOCK].

    It compares all N x N pairs, since a merge would branch at every step.
    """
    count = len(x)
    distance, g_at_x = np.zeros((1, BLOCK), f32), np.empty((count, BLOCK), f32)
    mass_below, sum_above = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for i in range(count):
        for b in range(BLOCK):
            mass_below[b] = sum_above[b] = 0
        for j in range(count):
            mass = edges[j + 1] - edges[j]
            for b in range(BLOCK):
                below = mass if y[j, b] < x[i, b] else f32(0)
                mass_below[b] += below
                sum_above[b] += (mass - below) * y[j, b]
        mass, middle = edges[i + 1] - edges[i], (edges[i + 1] + edges[i]) / f32(2)
        for b in range(BLOCK):
            g_at_x[i, b] = mass_below[b]
            term = mass_below[b] * x[i, b] + sum_above[b] - middle * (x[i, b] + y[i, b])
            distance[0, b] += f32(2) * mass * term
    return distance, g_at_x


@kernel
def _backward(
    outputs: np.ndarray,
    w: np.ndarray,
    sigma: np.ndarray,
    centred: bool,
    z: np.ndarray,
    cdf: np.ndarray,
    density: np.ndarray,
    by_x: np.ndarray,
) -> np.ndarray:
    """From the gradient `by_x` [N, BLOCK] by `_push`'s result, return that by the outputs."""
    components, last = len(w), len(outputs) - 1
    gradient = np.zeros((len(outputs), BLOCK), f32)
    by_loc, by_scale = gradient[last - 1], gradient[last]
    for i in range(len(z)):
        for b in range(BLOCK):
            by_loc[b] += by_x[i, b]
    for k in range(components):
        by_w, by_mu = gradient[k], gradient[components + k]
        by_width, mu = gradient[2 * components + k], outputs[components + k]
        for i in range(len(z)):
            for b in range(BLOCK):
                by_w[b] += by_x[i, b] * cdf[k, i, b]
            for b in range(BLOCK):
                slope = by_x[i, b] * density[k, i, b]
                by_mu[b] -= slope
                by_width[b] -= slope * (z[i, b] - mu[b])
        for b in range(BLOCK):
            mean, mean_by_mu, mean_by_sigma = _component_mean(mu[b], sigma[k, b])
            by_mean, sharpness = -f32(centred) * by_loc[b], f32(1) / sigma[k, b]
            height = w[k, b] * abs(outputs[last, b])
            sigmoid = f32(1) - exp(f32(MIN_SIGMA) - sigma[k, b])
            by_sigma = by_width[b] * sharpness * sharpness + by_mean * mean_by_sigma
            by_w[b] += by_mean * mean
            by_mu[b] = height * (by_mu[b] * sharpness + by_mean * mean_by_mu)
            by_width[b] = height * by_sigma * sigmoid
        for b in range(BLOCK):
            by_scale[b] += w[k, b] * by_w[b]
    for k in range(components):
        for b in range(BLOCK):
            gradient[k, b] = abs(outputs[last, b]) * w[k, b] * (gradient[k, b] - by_scale[b])
    for b in range(BLOCK):
        by_scale[b] *= np.sign(outputs[last, b])
    return gradient


@kernel
def cramer(
    outputs: np.ndarray, centred: bool, targets: np.ndarray, edges: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Cramér distances [B], and the gradients [B, P] of the weighted quantile loss.

    `targets` [B, 3 N] holds target quantiles y, the prediction's levels tau, and Phi^-1(tau).
    `edges` [N + 1] and `weights` [N] are those of the strata, as in `losses.cramer_loss`.
    """
    (rows, size), count = outputs.shape, len(weights)
    block, target_block = np.empty((size, BLOCK), f32), np.empty((3 * count, BLOCK), f32)
    y, levels, z = target_block[:count], target_block[count : 2 * count], target_block[2 * count :]
    cdf, density = (
        np.empty((size // 3, count, BLOCK), f32),
        np.empty((size // 3, count, BLOCK), f32),
    )
    losses, gradients = np.empty((rows, 1), f32), np.empty((rows, size), f32)
    for start in range(0, rows, BLOCK):
        read_block(outputs, start, block)
        read_block(targets, start, target_block)
        w, sigma = _mixture(block)
        distance, by_x = _cramer(_push(block, w, sigma, centred, z, cdf, density), y, edges)
        for i in range(count):
            weight = weights[i] * f32(2 / count)
            for b in range(BLOCK):
                by_x[i, b] = weight * (by_x[i, b] - levels[i, b])
        write_block(distance, start, losses)
        write_block(_backward(block, w, sigma, centred, z, cdf, density, by_x), start, gradients)
    return losses[:, 0], gradients
