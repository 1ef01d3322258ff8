"""The one-layer flow and its Cramér gradient as compiled loops, for CPUs.

In torch the same work takes about a hundred small operations per update, whose dispatch costs more
than their arithmetic. `flow.py` and `losses.py` are the reference that these are tested against.
A row of `outputs` is [K logits, K means, K raw widths, loc, raw scale]; all arrays are float32.
With `centred`, loc is the mean, and otherwise the middle of the range.
"""

import math

import numpy as np
from numba import float32 as f32

from rayirl.utils.compiling import njit

LEAK = 1e-3
MIN_SIGMA = 0.01  # A floor of 0.1 would leave a tenth of the mass between separate modes.

# Every fast-math flag but those that assume away NaN, which must reach the loss to be reported.
_compiled = njit(error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})


@_compiled
def _normal(u: float) -> tuple[float, float]:
    """Phi(u) - 1/2 and phi(u) to about 1e-6, with no library call, so that loops vectorise."""
    size = min(abs(u), f32(6))
    s = size * size * f32(-1 / 64)  # exp(-u^2 / 2) = exp(s)^32
    e = f32(1 / 24) + s * (f32(1 / 120) + s * f32(1 / 720))
    e = f32(1) + s * (f32(1) + s * (f32(1 / 2) + s * (f32(1 / 6) + s * e)))
    for _ in range(5):
        e *= e
    density = e * f32(0.39894228)
    t = f32(1) / (f32(1) + f32(0.2316419) * size)  # Abramowitz and Stegun, 26.2.17
    tail = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
    tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * tail))
    return math.copysign(f32(0.5) - tail, u), density


@_compiled
def _mixture(row: np.ndarray, w: np.ndarray, sigma: np.ndarray) -> None:
    """Fill `w` with the softmax of the logits and `sigma` with the softplus of the raw widths."""
    components, top, total = len(w), row[0], f32(0)
    for k in range(components):
        top = max(top, row[k])
    for k in range(components):
        w[k] = math.exp(max(row[k] - top, f32(-40)))
        total += w[k]
        raw = row[2 * components + k]
        sigma[k] = max(raw, f32(0)) + math.log(f32(1) + math.exp(-abs(raw))) + f32(MIN_SIGMA)
    for k in range(components):
        w[k] /= total


@_compiled
def _component_mean(mu: float, sigma: float) -> tuple[float, float, float]:
    """E Phi((z - mu) / sigma) - 1/2 for z ~ N(0, 1), and its derivatives in mu and sigma."""
    shrink = f32(1) / math.sqrt(f32(1) + sigma * sigma)
    value, density = _normal(-mu * shrink)
    return value, -density * shrink, density * mu * sigma * shrink * shrink * shrink


@_compiled
def _push(
    row: np.ndarray, w: np.ndarray, sigma: np.ndarray, centred: bool, z: np.ndarray, x: np.ndarray
) -> None:
    """Fill `x` with f(z)."""
    for i in range(len(z)):
        x[i] = row[-2] + f32(LEAK) * z[i]
    for k in range(len(w)):
        mu, sharpness, height = row[len(w) + k], f32(1) / sigma[k], w[k] * abs(row[-1])
        base = _component_mean(mu, sigma[k])[0] if centred else f32(0)
        for i in range(len(z)):
            x[i] += height * (_normal((z[i] - mu) * sharpness)[0] - base)


@_compiled
def push(outputs: np.ndarray, centred: bool, z: np.ndarray) -> np.ndarray:
    """f(z), from [B, P] and [B, N] to [B, N]."""
    w, sigma = np.empty((2, outputs.shape[1] // 3), np.float32)
    x = np.empty_like(z)
    for b in range(len(outputs)):
        _mixture(outputs[b], w, sigma)
        _push(outputs[b], w, sigma, centred, z[b], x[b])
    return x


@_compiled
def _cramer(
    x: np.ndarray, levels: np.ndarray, y: np.ndarray, edges: np.ndarray, x_grad: np.ndarray
) -> float:
    """The distance between sorted `x` and `y`.

    Fills `x_grad` with the quantile loss's gradient with respect to `x`, before tail weighting.
    """
    n, j, total = len(x), 0, 0.0
    for i in range(n + 1):
        while j < n and (i == n or y[j] < x[i]):
            total += (edges[j + 1] - edges[j]) * (2 * edges[i] - edges[j] - edges[j + 1]) * y[j]
            j += 1
        if i < n:
            total += (edges[i + 1] - edges[i]) * (2 * edges[j] - edges[i] - edges[i + 1]) * x[i]
            x_grad[i] = (edges[j] - levels[i]) * (2 / n)
    return total


@_compiled
def cramer(
    outputs: np.ndarray, centred: bool, targets: np.ndarray, edges: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Cramér distances [B], and the gradients [B, P] of the weighted quantile loss.

    `targets` [B, 3, N] holds target quantiles y, the prediction's levels tau, and Phi^-1(tau).

    `edges` [N + 1] and `weights` [N] are those of the strata, as in `losses.cramer_loss`.
    """
    components = outputs.shape[1] // 3
    w, sigma = np.empty((2, components), np.float32)
    x, x_grad = np.empty((2, targets.shape[2]), np.float32)
    losses, gradients = np.empty(len(outputs), np.float32), np.empty_like(outputs)
    for b, row in enumerate(outputs):
        z, scale, gradient = targets[b, 2], abs(row[-1]), gradients[b]
        _mixture(row, w, sigma)
        _push(row, w, sigma, centred, z, x)
        losses[b] = _cramer(x, targets[b, 1], targets[b, 0], edges, x_grad)
        x_grad *= weights

        grad_scale, grad_loc = f32(0), x_grad.sum()
        for k in range(components):
            mu, sharpness = row[components + k], f32(1) / sigma[k]
            grad_cdf, grad_shift, grad_stretch = f32(0), f32(0), f32(0)
            for i in range(len(z)):
                u = (z[i] - mu) * sharpness
                cdf, density = _normal(u)
                grad_cdf += x_grad[i] * cdf
                grad_shift += x_grad[i] * density
                grad_stretch += x_grad[i] * density * u
            grad_mu, grad_sigma = -sharpness * grad_shift, -sharpness * grad_stretch
            if centred:
                mean, mean_by_mu, mean_by_sigma = _component_mean(mu, sigma[k])
                grad_cdf -= grad_loc * mean
                grad_mu -= grad_loc * mean_by_mu
                grad_sigma -= grad_loc * mean_by_sigma
            grad_scale += w[k] * grad_cdf
            softplus_grad = f32(1) - math.exp(f32(MIN_SIGMA) - sigma[k])
            gradient[k] = grad_cdf
            gradient[components + k] = scale * w[k] * grad_mu
            gradient[2 * components + k] = scale * w[k] * grad_sigma * softplus_grad
        for k in range(components):
            gradient[k] = scale * w[k] * (gradient[k] - grad_scale)
        gradient[-2], gradient[-1] = grad_loc, np.sign(row[-1]) * grad_scale
    return losses, gradients
