"""Generators of labelled training sets.

None makes closed rings or a pair of moons, which are reserved for testing generalisation.
`size` is the approximate number of points, and `axes` the dimension.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group


class Labelled(NamedTuple):
    """A table [n, d] with the true group [n] of each row."""

    table: np.ndarray
    labels: np.ndarray


def blobs(rng: Generator, size: int = 200) -> Labelled:
    """Generate 2 to 9 isotropic Gaussians in the plane, at least 5 standard deviations apart."""
    count = int(rng.integers(2, 10))
    labels = np.arange(size) % count
    return Labelled(_centres(rng, count, 2, 5, 20)[labels] + rng.normal(size=(size, 2)), labels)


def gaussians(rng: Generator, size: int) -> Labelled:
    """Generate Gaussian-like groups, which may overlap, be heavy-tailed, skewed or stretched."""
    axes, sizes = _dimension(rng), _sizes(rng, size, 36 if rng.random() < 0.25 else 10)
    gap, variation = rng.uniform(3.2, 6.5), rng.choice([0, 0, 0.2, 0.4])
    widths = np.exp(variation * rng.normal(size=len(sizes)))
    side = gap * len(sizes) ** (1 / axes) * rng.uniform(0.6, 1.6) * min(1, 2.5 / axes**0.5)
    centres = _centres(rng, len(sizes), axes, gap * (widths[:, None] + widths) / 2, side)
    dof = rng.choice([5, 1000, 1000])
    parts = [
        centre + width * rng.standard_t(dof, (n, axes)) @ _stretch(rng, axes, variation)
        for centre, width, n in zip(centres, widths, sizes, strict=True)
    ]
    table, labels = _labelled(parts)
    if rng.random() < 0.15:  # Measurements are often skewed.
        table = np.exp((table - table.mean(0)) / table.std(0) * rng.uniform(0.1, 0.5, axes))
    return Labelled(table @ _stretch(rng, axes, rng.choice([0, 0, 0.5, 1, 1.5])), labels)


def mixed_shapes(rng: Generator, size: int) -> Labelled:
    """Generate curves, boxes, balls and Gaussians, each moved away from the others by a gap."""
    axes, sizes = rng.choice([2, 2, 2, 3]), _sizes(rng, size, max_groups=7, min_size=45)
    kinds = rng.choice(4, len(sizes), p=rng.dirichlet([1, 0.3, 0.3, 0.4]))
    parts: list[np.ndarray] = []
    for kind, n in zip(kinds, sizes, strict=True):
        part = [_curve, _box, _ball, _gaussian][kind](rng, n, axes)
        part = (part - part.mean(0)) @ special_ortho_group.rvs(axes, random_state=rng)
        spacing = np.median(KDTree(part).query(part, [6])[0])
        part *= np.exp(0.25 * rng.normal()) / spacing
        if parts:
            others, heading = np.vstack(parts), _ball(rng, 1, axes)[0]
            tree = KDTree(others)
            gap = rng.uniform(0.4, 1.6) + (0 if kind == 3 else 0.7) + rng.exponential(0.5)
            part += others.mean(0)
            while tree.query(part, distance_upper_bound=gap)[0].min() < gap:
                part += 0.5 * heading / np.linalg.norm(heading)
        parts.append(part)
    return _labelled(parts)


def bands(rng: Generator, size: int) -> Labelled:
    """Generate parallel open curves, sometimes with a blob on their concave side."""
    count = rng.integers(2, np.clip(size // 70, 2, 4) + 1)
    sizes, even = (size / count * rng.uniform(0.75, 1.25, count)).astype(int), rng.random() < 0.6
    grid, turn = np.linspace(0, 1, 400), rng.uniform(0.5, 4.7)
    sway = rng.choice([0, 0, 0.7, 1.2]) * np.sin(rng.uniform(4, 14) * grid)
    heading = np.exp(1j * (turn * grid + (sway if turn < 2.5 else 0)))
    outward = -1j * (np.exp(0.5j * turn) if turn < 2.5 else heading)
    gap, parts = max(rng.uniform(0.05, 0.25), (4.5 if even else 10) / sizes.min()), []
    for number, n in enumerate(sizes):
        start, end = rng.uniform(0, 0.2), rng.uniform(0.8, 1)
        at = np.linspace(start, end, n) if even else rng.uniform(start, end, n)
        line = np.interp(at, grid, heading.cumsum() / len(grid) + gap * number * outward)
        parts.append(rng.normal(np.c_[line.real, line.imag], gap * rng.uniform(0.04, 0.14), (n, 2)))
    if turn > 3 and rng.random() < 0.4:
        parts[0] = rng.normal([0, 1 / turn], rng.uniform(0.1, 0.3) / turn, parts[0].shape)
    return _labelled(parts)


def manifolds(rng: Generator, size: int) -> Labelled:
    """Generate image-like classes: curved manifolds in 40 dimensions that touch, some bimodal."""
    total = min(3 * size // 2, 2000)
    sizes = max((_sizes(rng, total, max_groups=14, min_size=20) for _ in range(3)), key=len)
    inner = rng.integers(2, 8)
    gap, noise, rank = rng.uniform(0.28, 0.85), rng.uniform(0.1, 0.5), rng.integers(2, 14)
    shared, between = (rng.normal(size=(n, 40)) / n**0.5 for n in (inner, rank))
    shared, parts = shared * rng.uniform(0.2, 0.8), []
    for n in sizes:
        latent = rng.normal(size=(n, inner)) * rng.uniform(0.4, 1.2, inner)
        latent[:, 0] += rng.choice([0, 0, 2.5]) * (rng.random(n) < 0.3)
        own = np.sin(latent @ rng.normal(size=(inner, 40)) / inner**0.5 + rng.uniform(0, 6, 40))
        part = own - own.mean(0) + latent @ shared + gap * rng.normal(size=rank) @ between
        parts.append(part + noise * rng.normal(size=(n, 40)) * rng.lognormal(0, 0.3, (n, 1)))
    return _labelled(parts)


def single(rng: Generator, size: int) -> Labelled:
    """Generate a set with a single group."""
    axes = _dimension(rng)
    table = [_box, _ball, _gaussian, _gaussian][rng.integers(4)](rng, size, axes)
    return _labelled([table @ _stretch(rng, axes, rng.choice([0, 0, 0.3]))])


def varied(rng: Generator) -> Labelled:
    """Generate a set of random kind and size, sometimes with uniformly scattered outliers."""
    kinds = [gaussians, mixed_shapes, bands, manifolds, single]
    kind = kinds[rng.choice(5, p=[0.37, 0.25, 0.13, 0.2, 0.05])]
    low, high = [(6, 90), (90, 450), (450, 1600)][rng.choice(3, p=[0.11, 0.74, 0.15])]
    size = int(low * (high / low) ** rng.random())
    table, labels = (gaussians if size < 50 and kind is not single else kind)(rng, size)
    if rng.random() < 0.15 and size > 50:  # An outlier gets its nearest point's label.
        extra = rng.uniform(table.min(0), table.max(0), (rng.integers(size // 16), table.shape[1]))
        table, labels = np.r_[table, extra], np.r_[labels, labels[cdist(extra, table).argmin(1)]]
    return Labelled(table, labels)


GENERATORS: dict[str, Callable[[Generator], Labelled]] = {"varied": varied, "blobs": blobs}
"""By the value of the param `generate`."""


def _curve(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Sample n noisy points along an open curve that turns by at most two thirds of a circle."""
    along = np.sort(rng.random(n)) if rng.random() < 0.4 else np.linspace(0, 1, n)
    heading = rng.uniform(0, 4.2) * along + rng.uniform(0, 0.6) * np.sin(rng.uniform(3, 12) * along)
    path = np.cumsum(np.diff(along, prepend=0) * np.exp(1j * heading))
    flat = np.c_[path.real, path.imag, np.zeros((n, axes - 2))]
    return flat + rng.uniform(0.002, 0.03) * rng.normal(size=(n, axes))


def _box(rng: Generator, n: int, axes: int) -> np.ndarray:
    return rng.random((n, axes)) * np.exp(0.4 * rng.normal(size=axes))


def _ball(rng: Generator, n: int, axes: int) -> np.ndarray:
    normal = rng.normal(size=(n, axes))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True) * rng.random((n, 1)) ** (1 / axes)


def _gaussian(rng: Generator, n: int, axes: int) -> np.ndarray:
    return rng.normal(size=(n, axes))


def _dimension(rng: Generator) -> int:
    return int(rng.choice([1, 2, 2, 2, 2, 2, 3, 4, 6, 10, 16, 32]))


def _sizes(rng: Generator, total: int, max_groups: int, min_size: int = 12) -> np.ndarray:
    """Split about `total` points into 2 to `max_groups` groups, of mean `min_size` or more."""
    min_size = min(min_size, 3 + total // 10)
    count = rng.integers(2, np.clip(total // min_size, 2, max_groups) + 1)
    fractions = rng.dirichlet(np.full(count, rng.choice([2, 8, 1000])))
    return np.maximum((total * fractions).astype(int), min(min_size, 8))


def _centres(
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


def _stretch(rng: Generator, axes: int, amount: float) -> np.ndarray:
    """Return a random symmetric matrix whose log eigenvalues are proportional to `amount`."""
    basis = np.linalg.qr(rng.normal(size=(axes, axes)))[0]
    return basis * np.exp(amount * rng.uniform(-1.2, 1.2, axes)) @ basis.T


def _labelled(parts: list[np.ndarray]) -> Labelled:
    """Stack the parts into one set, with a label for each part."""
    return Labelled(np.vstack(parts), np.repeat(np.arange(len(parts)), list(map(len, parts))))
