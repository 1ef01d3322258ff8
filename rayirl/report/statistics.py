"""Statistics for few seeds, after Agarwal et al. (2021).

A `Sample` holds the scores of one configuration: an array for each env, with one entry per seed.
Intervals are 95% percentile intervals of a stratified bootstrap, which resamples seeds within each
env. Its random seed is fixed, so a report is reproducible.
"""

from collections.abc import Sequence
from typing import NamedTuple, SupportsFloat

import numpy as np
from scipy.stats import ttest_ind_from_stats

from rayirl.report.ranking import iqm

MIN_RESAMPLES, MAX_RESAMPLES, MAX_DRAWS = 1_000, 10_000, 2_000_000
"""Between these bounds, a bootstrap takes as many resamples as `MAX_DRAWS` scores allow."""
PERCENTILES = (2.5, 97.5)

Sample = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A point estimate and its interval. With a single seed there is no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def iqm_estimate(sample: Sample) -> Estimate:
    """Estimate the interquartile mean of all runs on all envs."""
    rng, count = np.random.default_rng(0), _resamples(sample)
    resampled = np.hstack([rng.choice(scores, (count, len(scores))) for scores in sample])
    return _estimate(sample, iqm(np.concatenate(sample)), iqm(resampled))


def band(curves: np.ndarray) -> np.ndarray:
    """Return the interval [2, T] of the IQM at each step of learning curves [seeds, T]."""
    count = min(MIN_RESAMPLES, MAX_DRAWS // curves.size + 200)
    seeds = np.random.default_rng(0).integers(len(curves), size=(count, len(curves)))
    return np.percentile(iqm(curves.T[:, seeds]), PERCENTILES, axis=1)


def improvement(ours: Sample, theirs: Sample) -> Estimate:
    """Estimate the probability of improvement: that a run of `ours` beats a run of `theirs`.

    Ties count half, and the probability is averaged over envs.
    """
    rng, values, resampled = np.random.default_rng(0), [], []
    count = _resamples([*ours, *theirs]) // 5
    for x, y in zip(ours, theirs, strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        rows, columns = (rng.multinomial(n, [1 / n] * n, count) / n for n in wins.shape)
        values.append(wins.mean())
        resampled.append((rows @ wins * columns).sum(1))
    return _estimate([*ours, *theirs], np.mean(values), np.mean(resampled, 0))


def profile(sample: Sample, levels: np.ndarray) -> np.ndarray:
    """Return the performance profile and the ends of its interval: [3, levels].

    The profile is the fraction of runs that score above each level, averaged over envs.
    """
    rng, values, resampled = np.random.default_rng(0), [], []
    for scores in sample:
        above, n = scores[:, None] > levels, len(scores)
        values.append(above.mean(0))
        resampled.append(rng.multinomial(n, [1 / n] * n, MIN_RESAMPLES) / n @ above)
    return np.vstack([np.mean(values, 0), np.percentile(np.mean(resampled, 0), PERCENTILES, 0)])


def welch(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the one-sided p-value of Welch's t-test that `ours` has the larger mean.

    SciPy gets the moments, since `ttest_ind` warns whenever one side's scores are all equal.
    """
    size = max(np.abs(ours).max(), np.abs(theirs).max()) or 1  # Fourth powers could overflow.
    ours, theirs = ours / size, theirs / size
    if sum(x.var(ddof=1) / len(x) for x in (ours, theirs)) < 1e-28:  # Constant, up to rounding.
        return float(ours.mean() - theirs.mean() < 1e-12)
    a, b = ((x.mean(), x.std(ddof=1), len(x)) for x in (ours, theirs))
    return float(ttest_ind_from_stats(*a, *b, equal_var=False, alternative="greater").pvalue)


def _estimate(sample: Sample, value: SupportsFloat, resampled: np.ndarray) -> Estimate:
    """Return `value` with the interval of its resampled values, if every env has two seeds."""
    if min(map(len, sample)) < 2:
        return Estimate(float(value))
    return Estimate(float(value), *np.percentile(resampled, PERCENTILES).tolist())


def _resamples(sample: Sample) -> int:
    return min(max(MAX_DRAWS // sum(map(len, sample)), MIN_RESAMPLES), MAX_RESAMPLES)
