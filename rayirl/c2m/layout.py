"""A labelled set, and the sizes and places of a generated set's groups."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from rayirl.c2m.shapes import rotation, spacing


class Labelled(NamedTuple):
    """A table [n, d] with the true group [n] of each row."""

    table: np.ndarray
    labels: np.ndarray


def packed(rng: Generator, parts: list[Labelled], extra_gap: float = 0) -> Labelled:
    """Rotate each set, and move it out from the centre of the earlier ones until a gap opens."""
    tables: list[np.ndarray] = []
    variation, narrowest = rng.choice([0.05, 0.25, 0.6]), rng.uniform(1.3, 3.5) + extra_gap
    widest = 0.0
    for table, _ in parts:
        axes, scale = table.shape[1], np.exp(variation * rng.normal())
        table = (table - table.mean(0)) @ rotation(rng, axes) * scale / spacing(table)
        widest = max(widest, scale)
        if tables:
            others, heading = KDTree(np.vstack(tables)), rotation(rng, axes)[0]
            gap = (scale + widest) / 2 * (narrowest + rng.exponential(rng.choice([0.3, 2])))
            table += others.data.mean(0)
            while (nearest := others.query(table, distance_upper_bound=gap)[0].min()) < gap:
                table += max(gap - nearest, 0.2) * heading * rng.choice([1, 1, 1, 2])
        tables.append(table)
    starts = np.cumsum([0, *(part.labels.max() + 1 for part in parts)])
    labels = [part.labels + start for part, start in zip(parts, starts, strict=False)]
    return Labelled(np.vstack(tables), np.concatenate(labels))


def sample_dimension(rng: Generator) -> int:
    return int(rng.choice([1, 2, 2, 2, 2, 2, 2, 2, 3, 3, 4, 6, 10, 16, 32, 64]))


def sample_sizes(rng: Generator, total: int, max_groups: int, mean_size: int = 12) -> np.ndarray:
    """Split about `total` points into 2 to `max_groups` groups, of mean `mean_size` or more.

    They are equal, or differ by factors of up to about 50.
    """
    mean_size = min(mean_size, 3 + total // 10)
    count = rng.integers(2, np.clip(total // mean_size, 2, max_groups) + 1)
    weights = rng.lognormal(0, rng.choice([0, 0, 0.35, 0.7, 1.3]), count)
    smallest = min(mean_size, 8 + mean_size // 8)
    return np.maximum((total * weights / weights.sum()).astype(int), smallest)


def sample_centres(
    rng: Generator, count: int, axes: int, gaps: float | np.ndarray, side: float
) -> np.ndarray:
    """Sample centres at least `gaps` apart, in a box whose side grows until they fit."""
    centres, gaps = np.empty((0, axes)), np.broadcast_to(gaps, (count, count))
    while (placed := len(centres)) < count:
        centre = rng.uniform(0, side, (1, axes))
        if (cdist(centre, centres)[0] >= gaps[placed, :placed]).all():
            centres = np.r_[centres, centre]
        else:
            side *= 1.002
    return centres


def stacked(parts: list[np.ndarray]) -> Labelled:
    """Stack the parts into one set, with a label for each part."""
    return Labelled(np.vstack(parts), np.repeat(np.arange(len(parts)), list(map(len, parts))))
