"""MCMC convergence diagnostics, from N draws [N, C] of one quantity in each of C chains."""

import numpy as np


def _halves(draws: np.ndarray) -> np.ndarray:
    """Split each chain in two, so that drift within a chain shows as a gap between chains."""
    half = len(draws) // 2
    return np.concatenate([draws[:half], draws[-half:]], axis=1)


def _variances(draws: np.ndarray) -> tuple[float, float]:
    """Return the mean within-chain variance, and the pooled estimate of the target's variance."""
    within = draws.var(0, ddof=1).mean()
    return within, within * (1 - 1 / len(draws)) + draws.mean(0).var(ddof=1)


def r_hat(draws: np.ndarray) -> float:
    """Return split R-hat, which falls to 1 as the chains converge."""
    within, pooled = _variances(_halves(draws))
    return float(np.sqrt(pooled / within)) if within else np.inf if pooled else 1.0


def effective_sample_size(draws: np.ndarray) -> float:
    """Return N C / (1 + 2 sum of autocorrelations), summed while pairs of them are positive."""
    draws = _halves(draws)
    within, pooled = _variances(draws)
    count = len(draws)
    if not pooled:
        return float(draws.size)
    power = np.abs(np.fft.rfft(draws - draws.mean(0), 2 * count, axis=0)) ** 2
    covariance = np.fft.irfft(power, axis=0)[:count].mean(1) / count
    correlation = np.r_[1, 1 - (within - covariance[1:]) / pooled]
    pairs = correlation[: count // 2 * 2].reshape(-1, 2).sum(1)
    return float(draws.size / max(2 * pairs[np.cumprod(pairs > 0) > 0].sum() - 1, 1))
