"""Generators of labelled training sets: a random kind of set, with noise and outliers."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist

from rayirl.c2m.kinds import KINDS, blobs, gaussians, single
from rayirl.c2m.layout import Labelled
from rayirl.c2m.shapes import rotation, spacing


def varied(rng: Generator) -> Labelled:
    """Generate a set of random kind and size, maybe in more dimensions, with noise or outliers."""
    kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
    low, high = [(6, 90), (90, 500), (500, 2000)][rng.choice(3, p=[0.1, 0.64, 0.26])]
    size = int(low * (high / low) ** rng.random())
    if size < 70:
        kind = single if rng.random() < 0.15 else gaussians
    labelled = kind(rng, size)
    if size > 50 and labelled.table.shape[1] <= 3 and rng.random() < 0.1:
        labelled = _embedded(rng, labelled)
    if size > 50 and rng.random() < 0.22:
        labelled = _with_noise(rng, labelled)
    return _with_outliers(rng, labelled) if rng.random() < 0.05 + 0.15 * (size < 50) else labelled


GENERATORS: dict[str, Callable[[Generator], Labelled]] = {"varied": varied, "blobs": blobs}
"""By the value of the param `generate`."""


def _embedded(rng: Generator, labelled: Labelled) -> Labelled:
    """Rotate a set into up to 50 dimensions, and add noise of less than its spacing."""
    (table, labels), axes = labelled, int(rng.integers(4, 51))
    noise = spacing(table) * rng.uniform(0.05, 0.7) / axes**0.5
    return Labelled(rng.normal(table @ rotation(rng, axes)[: table.shape[1]], noise), labels)


def _with_noise(rng: Generator, labelled: Labelled) -> Labelled:
    """Add up to 20% of uniform background noise. Each such point gets its nearest point's label."""
    table, labels = labelled
    margin = rng.choice([0, 0.05, 0.3]) * np.ptp(table, axis=0)
    count = int(len(table) * rng.uniform(0, rng.choice([0.04, 0.2]))) + 1
    extra = rng.uniform(table.min(0) - margin, table.max(0) + margin, (count, table.shape[1]))
    return Labelled(np.r_[table, extra], np.r_[labels, labels[cdist(extra, table).argmin(1)]])


def _with_outliers(rng: Generator, labelled: Labelled) -> Labelled:
    """Add copies of a few points, moved by 5 to 1,000 times the set's extent.

    Beside a single group or a small set they are a group. Otherwise they join the nearest one.
    """
    table, labels = labelled
    extra = table[rng.integers(len(table), size=rng.integers(1, 2 + min(len(table) // 40, 6)))]
    extra += np.ptp(table, axis=0).max() * 5 * 200 ** rng.random() * rotation(rng, len(table.T))[0]
    added = labels[cdist(extra, table).argmin(1)]
    if len(table) < 50 or not labels.any():
        added[:] = labels.max() + 1
    return Labelled(np.r_[table, extra], np.r_[labels, added])
