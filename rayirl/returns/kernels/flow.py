"""The one-layer flow and its Cramér gradient.

`returns/flow.py` and `losses.py` are the reference that these are tested against. A row of
`outputs` is [K logits, K means, K raw widths, loc, raw scale]. With `centred`, loc is the mean, and
otherwise the middle of the range. All arrays are float32, and private functions take blocks.
"""

import math

import numpy as np
from numba import float32 as f32

from rayirl.returns.kernels.blocks import BLOCK, read_block, write_block
from rayirl.returns.kernels.functions import exp, ndtri, normal, softplus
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
    outputs: np.ndarray, w: np.ndarray, sigma: np.ndarray, centred: bool, z: np.ndarray
) -> np.ndarray:
    """Return f(z) [N, BLOCK]."""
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
                x[i, b] += height[b] * normal((z[i, b] - mu[b]) * sharpness[b])[0]
    for i in range(len(z)):
        for b in range(BLOCK):
            x[i, b] += outputs[last - 1, b] + loc[b] + f32(LEAK) * z[i, b]
    return x


@kernel
def _base_samples(levels: np.ndarray) -> np.ndarray:
    z = np.empty((len(levels), BLOCK), f32)
    for i in range(len(levels)):
        for b in range(BLOCK):
            z[i, b] = ndtri(levels[i, b])
    return z


@kernel
def fill_targets(
    next_outputs: np.ndarray,
    centred: bool,
    reward: np.ndarray,
    discount: np.ndarray,
    levels: np.ndarray,
) -> None:
    """Replace the first N of `levels` [B, 2 N] by reward + discount * the quantiles there."""
    size, count = next_outputs.shape[1], levels.shape[1] // 2
    block, level_block = np.empty((size, BLOCK), f32), np.empty((count, BLOCK), f32)
    for start in range(0, len(levels), BLOCK):
        read_block(next_outputs, start, block)
        read_block(levels, start, level_block)
        w, sigma = _mixture(block)
        x = _push(block, w, sigma, centred, _base_samples(level_block))
        write_block(x, start, levels)
    for b in range(len(levels)):
        for i in range(count):
            levels[b, i] = reward[b] + discount[b] * levels[b, i]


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
    by_x: np.ndarray,
) -> np.ndarray:
    """From the gradient `by_x` [N, BLOCK] by `_push`'s result, return that by the outputs."""
    components, last = len(w), len(outputs) - 1
    gradient = np.zeros((len(outputs), BLOCK), f32)
    by_loc, by_scale = gradient[last - 1], gradient[last]
    sharpness, by_w = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    by_shift, by_stretch = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for i in range(len(z)):
        for b in range(BLOCK):
            by_loc[b] += by_x[i, b]
    for k in range(components):
        mu = outputs[components + k]
        for b in range(BLOCK):
            sharpness[b] = f32(1) / sigma[k, b]
            by_w[b] = by_shift[b] = by_stretch[b] = 0
        for i in range(len(z)):
            for b in range(BLOCK):
                u = (z[i, b] - mu[b]) * sharpness[b]
                cdf, density = normal(u)
                by_w[b] += by_x[i, b] * cdf
                by_shift[b] += by_x[i, b] * density
                by_stretch[b] += by_x[i, b] * density * u
        for b in range(BLOCK):
            mean, mean_by_mu, mean_by_sigma = _component_mean(mu[b], sigma[k, b])
            by_mean, height = -f32(centred) * by_loc[b], w[k, b] * abs(outputs[last, b])
            by_w[b] += by_mean * mean
            by_shift[b] = height * (by_mean * mean_by_mu - by_shift[b] * sharpness[b])
            by_sigma = height * (by_mean * mean_by_sigma - by_stretch[b] * sharpness[b])
            by_stretch[b] = by_sigma * (f32(1) - exp(f32(MIN_SIGMA) - sigma[k, b]))
        for b in range(BLOCK):
            gradient[k, b], gradient[components + k, b] = by_w[b], by_shift[b]
            gradient[2 * components + k, b] = by_stretch[b]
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

    `targets` [B, 2 N] holds target quantiles y, and the prediction's levels tau.
    `edges` [N + 1] and `weights` [N] are those of the strata, as in `losses.cramer_loss`.
    """
    (rows, size), count = outputs.shape, len(weights)
    block, target_block = np.empty((size, BLOCK), f32), np.empty((2 * count, BLOCK), f32)
    y, levels = target_block[:count], target_block[count:]
    losses, gradients = np.empty((rows, 1), f32), np.empty((rows, size), f32)
    for start in range(0, rows, BLOCK):
        read_block(outputs, start, block)
        read_block(targets, start, target_block)
        (w, sigma), z = _mixture(block), _base_samples(levels)
        distance, by_x = _cramer(_push(block, w, sigma, centred, z), y, edges)
        for i in range(count):
            weight = weights[i] * f32(2 / count)
            for b in range(BLOCK):
                by_x[i, b] = weight * (by_x[i, b] - levels[i, b])
        write_block(distance, start, losses)
        write_block(_backward(block, w, sigma, centred, z, by_x), start, gradients)
    return losses[:, 0], gradients
