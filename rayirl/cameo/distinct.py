"""A test of which policies behave differently, beyond the sampling noise of their descriptors."""

import numpy as np
from scipy.special import stdtrit

SIGNIFICANCE = 0.01


def distinct(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the indices of the policies that differ from every earlier one that is kept.

    `values` [P, E, K] are K descriptors of E >= 2 episodes, whose seeds all P policies share, and
    `cells` [P, K] are the cells of their means. Two policies differ if, for some descriptor, their
    cells differ and a paired t-test finds that their means do. The test is Bonferroni-corrected, so
    that the probability of keeping any duplicate of a behaviour is about SIGNIFICANCE.
    """
    policies, episodes, descriptors = values.shape
    t = stdtrit(episodes - 1, 1 - SIGNIFICANCE / (2 * policies * descriptors))
    noise_per_std = t / np.sqrt(episodes)
    means, stds = values.mean(1), values.std(1, ddof=1)
    kept = np.zeros(0, int)
    for index in range(policies):
        gaps = np.where(cells[kept] != cells[index], np.abs(means[kept] - means[index]), 0)
        # std(a - b) <= std(a) + std(b), which settles most pairs without their episodes.
        near = (gaps <= noise_per_std * (stds[kept] + stds[index])).all(1)
        noise = noise_per_std * (values[kept[near]] - values[index]).std(1, ddof=1)
        if (gaps[near] > noise).any(1).all():
            kept = np.append(kept, index)
    return kept
