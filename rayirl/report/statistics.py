"""Statistics for few seeds, after Agarwal et al. (2021).

A `Sample` holds the scores of one configuration: an array for each env, with one entry per seed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from rayirl.report.ranking import iqm

RESAMPLES, MAX_DRAWS, TAILS = 10_000, 2_000_000, (2.5, 97.5)

Sample = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """With its 95% bootstrap interval, which one seed cannot give."""

    value: float
    low: float | None = None
    high: float | None = None


def iqm_estimate(sample: Sample) -> Estimate:
    """Over all runs. The bootstrap draws seeds within each env."""
    pooled = np.concatenate(sample)
    if min(map(len, sample)) < 2:
        return Estimate(float(iqm(pooled)))
    return Estimate(float(iqm(pooled)), *np.percentile(iqm(_resampled(sample)), TAILS).tolist())


def band(curves: np.ndarray) -> np.ndarray:
    """Of curves [seeds, T]: the interval of their IQM at each step, [2, T]."""
    picks = _picks(np.random.default_rng(0), len(curves), min(1000, MAX_DRAWS // curves.size + 200))
    return np.percentile(iqm(curves.T[:, picks]), TAILS, axis=1)


def improvement(ours: Sample, theirs: Sample) -> Estimate:
    """P(a run of ours scores above one of theirs), ties counting half, averaged over envs."""
    rng, values, resampled = np.random.default_rng(0), [], []
    count = _resamples([*ours, *theirs]) // 5
    for x, y in zip(ours, theirs, strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        rows, columns = (rng.multinomial(n, [1 / n] * n, count) / n for n in wins.shape)
        values.append(wins.mean())
        resampled.append((rows @ wins * columns).sum(1))
    if min(map(len, [*ours, *theirs])) < 2:
        return Estimate(float(np.mean(values)))
    return Estimate(float(np.mean(values)), *np.percentile(np.mean(resampled, 0), TAILS).tolist())


def profile(sample: Sample, levels: np.ndarray) -> np.ndarray:
    """[3, levels]: the share of runs above each, averaged over envs, and its interval."""
    rng, shares, resampled = np.random.default_rng(0), [], []
    for scores in sample:
        above, n = scores[:, None] > levels, len(scores)
        shares.append(above.mean(0))
        resampled.append(rng.multinomial(n, [1 / n] * n, 1000) / n @ above)
    return np.vstack([np.mean(shares, 0), np.percentile(np.mean(resampled, 0), TAILS, axis=0)])


def welch(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The one-sided p-value of Welch's test that our mean is the larger."""
    size = max(np.abs(ours).max(), np.abs(theirs).max()) or 1
    ours, theirs = ours / size, theirs / size  # Fourth powers of raw scores could overflow.
    gap, a, b = ours.mean() - theirs.mean(), *(x.var(ddof=1) / len(x) for x in (ours, theirs))
    if a + b < 1e-28:  # Each repeats one score, but for rounding.
        return float(gap < 1e-12)
    freedom = (a + b) ** 2 / (a**2 / (len(ours) - 1) + b**2 / (len(theirs) - 1))
    return float(stdtr(freedom, -gap / np.sqrt(a + b)))


def _resampled(sample: Sample) -> np.ndarray:
    rng, count = np.random.default_rng(0), _resamples(sample)
    return np.hstack([scores[_picks(rng, len(scores), count)] for scores in sample])


def _resamples(sample: Sample) -> int:
    return min(max(MAX_DRAWS // sum(map(len, sample)), 1000), RESAMPLES)


def _picks(rng: np.random.Generator, seeds: int, count: int) -> np.ndarray:
    return rng.integers(seeds, size=(count, seeds))
