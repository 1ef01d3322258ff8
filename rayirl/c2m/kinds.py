"""The kinds of generated set. `size` is the approximate number of points.

None makes closed rings, spirals or a pair of moons, which are reserved for testing generalisation.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from rayirl.c2m import shapes
from rayirl.c2m.agreement import renumber
from rayirl.c2m.layout import (
    Labelled,
    packed,
    sample_centres,
    sample_dimension,
    sample_sizes,
    stacked,
)
from rayirl.c2m.shapes import rotation, spacing, stretch


def blobs(rng: Generator, size: int = 200) -> Labelled:
    """Generate 2 to 9 isotropic Gaussians in the plane, at least 5 standard deviations apart."""
    count = int(rng.integers(2, 10))
    labels = np.arange(size) % count
    centres = sample_centres(rng, count, 2, 5, 20)
    return Labelled(centres[labels] + rng.normal(size=(size, 2)), labels)


def gaussians(rng: Generator, size: int, axes: int | None = None) -> Labelled:
    """Generate Gaussian-like groups, which overlap or are far apart, heavy-tailed or stretched."""
    axes = axes or sample_dimension(rng)
    sizes = sample_sizes(rng, size, 48 if rng.random() < 0.25 else 9)
    gap = rng.uniform(3, 6) if rng.random() < 0.75 else 6 * 5 ** rng.random()
    variation = rng.choice([0, 0, 0.2, 0.4, 0.6])
    widths = np.exp(variation * rng.normal(size=len(sizes)))
    side = gap * len(sizes) ** (1 / axes) * rng.uniform(0.6, 1.6) * min(1, 2.5 / axes**0.5)
    side *= rng.choice([1, 1, 1, 2])
    centres = sample_centres(rng, len(sizes), axes, gap * (widths[:, None] + widths) / 2, side)
    dof = rng.choice([4, 1000, 1000])
    parts = [
        centre + width * rng.standard_t(dof, (n, axes)) @ stretch(rng, axes, variation)
        for centre, width, n in zip(centres, widths, sizes, strict=True)
    ]
    table, labels = stacked(parts)
    return Labelled(table @ stretch(rng, axes, rng.choice([0, 0, 0, 0.5, 1, 1.5])), labels)


def crowded(rng: Generator, size: int) -> Labelled:
    """Generate many Gaussians of similar size, each of which touches several others."""
    axes, per_group = int(rng.choice([2, 2, 2, 2, 3])), 14 * 7 ** rng.random()
    count = int(np.clip(2 * size / per_group, 7, min(48, 2_000 / per_group)))
    gap, variation = rng.uniform(3.4, 5.5), rng.choice([0, 0, 0.25])
    centres = sample_centres(rng, count, axes, gap, 0.7 * gap * count ** (1 / axes))
    sizes = per_group * np.exp(rng.choice([0, 0.3]) * rng.uniform(-1, 1, count))
    parts = [rng.normal(size=(int(n), axes)) @ stretch(rng, axes, variation) for n in sizes]
    return stacked([centre + part for centre, part in zip(centres, parts, strict=True)])


def measurements(rng: Generator, size: int) -> Labelled:
    """Generate a few overlapping classes in correlated, skewed, rounded or irrelevant columns."""
    sizes, axes, rank = sample_sizes(rng, size, 6), rng.integers(3, 31), int(rng.integers(1, 5))
    centres = sample_centres(rng, len(sizes), rank, rng.uniform(2.4, 4.5), 3)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    widths = np.exp(0.25 * rng.normal(size=(len(sizes), rank)))
    latent = rng.normal(centres[labels], widths[labels])
    table = latent @ rng.normal(size=(rank, axes)) * (rng.random(axes) < rng.uniform(0.6, 1.2))
    table += rng.uniform(0.15, 0.3 * axes**0.5) * rng.normal(size=table.shape)
    table = (table - table.mean(0)) / table.std(0)
    skew = rng.uniform(0.01, rng.choice([0.1, 0.7]), axes)
    table = np.expm1(table * skew) / skew
    return Labelled(np.where(rng.random(axes) < rng.choice([0, 0.3]), table.round(), table), labels)


def separated(rng: Generator, size: int) -> Labelled:
    """Generate curves, filled shapes and Gaussians, with a narrow or wide gap between them."""
    axes, sizes = rng.choice([2, 2, 2, 2, 3]), sample_sizes(rng, size, max_groups=9, mean_size=45)
    kinds = [shapes.curve, shapes.ribbon, shapes.box, shapes.ball, shapes.wedge, shapes.gaussian]
    chosen = rng.choice(6, len(sizes), p=rng.dirichlet([0.8, 0.5, 0.4, 0.2, 0.2, 0.4]))
    parts = [stacked([kinds[kind](rng, n, axes)]) for kind, n in zip(chosen, sizes, strict=True)]
    return packed(rng, parts)


def sparse(rng: Generator, size: int) -> Labelled:
    """Generate intervals or thin curves far apart, whose random points leave gaps of their own."""
    axes, sizes = rng.choice([1, 1, 2, 2, 3]), sample_sizes(rng, size, max_groups=5, mean_size=50)
    parts = [shapes.scattered(rng, n, axes) for n in sizes]
    if axes > 1:
        return packed(rng, [stacked([part]) for part in parts], rng.uniform(4, 12))
    for earlier, part in pairwise(parts):
        part += earlier.max() - part.min() + 14 * 200 ** rng.random()
    return stacked(parts)


def branched(rng: Generator, size: int) -> Labelled:
    """Generate shapes with corners and junctions, with a narrow or wide gap between them."""
    sizes = sample_sizes(rng, size, max_groups=6, mean_size=80)
    return packed(rng, [stacked([shapes.strokes(rng, n, 2)]) for n in sizes])


def tiles(rng: Generator, size: int) -> Labelled:
    """Fill a box, and cut it into stripes or cells by straight or winding gaps."""
    count = rng.integers(2, np.clip(size // 70, 2, 9) + 1)
    sides = np.exp(rng.uniform(-0.4, 0.4, 3 if size > 700 and rng.random() < 0.2 else 2))
    table, axes = shapes.fill(rng, int(1.35 * size), sides), len(sides)
    waves = np.sin(table @ rng.normal(0, 5, (axes, axes)) + rng.uniform(0, 6, axes))
    warped = table + rng.choice([0, 0.08, 0.16]) * waves
    if rng.random() < 0.4:
        count, along = min(count, 2 + size // 300), warped @ rotation(rng, axes)[0]
        labels = np.argsort(np.argsort(along)) * count // len(table)
    else:
        centres = sample_centres(rng, count, axes, 0.6 / count ** (1 / axes), 1) * sides
        labels = cdist(warped, centres).argmin(1)
    gap = spacing(table) * rng.uniform(1.25, 2.6)
    kept = np.ones(len(table), bool)
    for group in np.unique(labels)[1:]:
        earlier = KDTree(table[kept & (labels < group)])
        kept &= (labels != group) | (earlier.query(table)[0] > gap)
    kept &= np.bincount(labels[kept], minlength=count)[labels] >= 8
    return Labelled(table[kept], renumber(labels[kept]))


def necks(rng: Generator, size: int) -> Labelled:
    """Generate round groups, each of which touches another or is joined to it by a bridge."""
    axes, sizes = rng.choice([2, 2, 2, 3]), sample_sizes(rng, size, max_groups=7, mean_size=60)
    radii = sizes ** (1 / axes) * np.exp(rng.choice([0, 0.2]) * rng.normal(size=len(sizes)))
    bridged, norm = rng.random() < 0.5, rng.choice([1, 2, 2, 2])
    centres, parts = np.zeros((1, axes)), []
    for n, radius in zip(sizes, radii, strict=True):
        part = shapes.ball(rng, n, axes)
        part *= (np.linalg.norm(part, axis=1) / np.linalg.norm(part, norm, axis=1))[:, None]
        parts.append(radius * part)
    for number, radius in enumerate(radii[1:], 1):
        reach = (radii[:number] + radius) * rng.uniform(*((1.1, 1.6) if bridged else (0.93, 1.05)))
        while True:
            other = int(rng.integers(number))
            heading = rotation(rng, axes)[0] if norm == 2 else np.eye(axes)[rng.integers(axes)]
            heading = heading * rng.choice([-1, 1])
            centre = centres[other] + reach[other] * heading
            if (cdist(centre[None], centres)[0] >= 0.999 * reach).all():
                break
        parts[number] += centre
        centres = np.r_[centres, centre[None]]
        if bridged:
            along = np.arange(radii[other], reach[other] - radius, rng.uniform(0.4, 1.5))
            bridge = rng.normal(centres[other] + along[:, None] * heading, rng.uniform(0.1, 0.8))
            for end, half in zip((other, number), np.array_split(bridge, 2), strict=True):
                parts[end] = np.r_[parts[end], half]
    return stacked(parts)


def crossings(rng: Generator, size: int) -> Labelled:
    """Generate long, straight groups that cross, meet or lie side by side."""
    axes, sizes = rng.choice([2, 2, 2, 3]), sample_sizes(rng, size, max_groups=6, mean_size=50)
    angles = (np.arange(len(sizes)) + rng.uniform(-0.2, 0.2, len(sizes))) * np.pi / len(sizes)
    width, scatter = rng.uniform(0.02, 0.3 / len(sizes)), rng.choice([0, 0.6, 1.5])
    offsets, parts = rng.normal(0, scatter, (len(sizes), axes)), []
    if rng.random() < 0.25:
        angles, offsets[:, 1] = 0 * angles, np.arange(len(sizes)) * width * rng.uniform(4.5, 9)
    for n, angle, offset in zip(sizes, angles, offsets, strict=True):
        along = rng.normal(size=(n, 1)) if rng.random() < 0.7 else rng.uniform(-2, 2, (n, 1))
        heading = np.r_[np.cos(angle), np.sin(angle), np.zeros(axes - 2)]
        parts.append(rng.normal(offset + rng.uniform(0.7, 1.3) * along * heading, width))
    return stacked(parts)


def contrasts(rng: Generator, size: int) -> Labelled:
    """Generate dense groups within a sparse one or at its edge."""
    axes, sizes = rng.choice([2, 2, 2, 3, 5]), sample_sizes(rng, size, max_groups=4, mean_size=40)
    sparse = rng.choice(2)
    parts = [[shapes.ball(rng, sizes[0], axes) * 2, rng.normal(size=(sizes[0], axes))][sparse]]
    centres = sample_centres(rng, len(sizes) - 1, axes, 1.2, 2)
    centres += rng.choice([0, 1, 2.2]) * rotation(rng, axes)[0] - centres.mean(0)
    for centre, n in zip(centres, sizes[1:], strict=True):
        width = min((n / sizes[0] / rng.uniform(20, 150)) ** (1 / axes), 0.25)
        parts.append(rng.normal(centre, width, (n, axes)))
    return stacked(parts)


def bands(rng: Generator, size: int) -> Labelled:
    """Generate parallel open curves, sometimes with a blob on their concave side."""
    count = rng.integers(2, np.clip(size // 70, 2, 5) + 1)
    sizes, even = (size / count * rng.uniform(0.5, 1.5, count)).astype(int), rng.random() < 0.6
    grid, turn = np.linspace(0, 1, 400), rng.uniform(0.5, 5.5)
    sway = rng.choice([0, 0, 0.7, 1.2]) * np.sin(rng.uniform(4, 14) * grid)
    heading = np.exp(1j * (turn * grid + (sway if turn < 2.5 else 0)))
    outward = -1j * (np.exp(0.5j * turn) if turn < 2.5 else heading)
    gap, parts = max(rng.uniform(0.03, 0.25), (4.5 if even else 10) / sizes.min()), []
    for number, n in enumerate(sizes):
        start, end = rng.uniform(0, 0.2), rng.uniform(0.8, 1)
        at = np.linspace(start, end, n) if even else rng.uniform(start, end, n)
        line = np.interp(at, grid, heading.cumsum() / len(grid) + gap * number * outward)
        parts.append(rng.normal(np.c_[line.real, line.imag], gap * rng.uniform(0.01, 0.19), (n, 2)))
    if turn > 3 and rng.random() < 0.4:
        parts[0] = rng.normal([0, 1 / turn], rng.uniform(0.1, 0.35) / turn, parts[0].shape)
    return stacked(parts)


def manifolds(rng: Generator, size: int) -> Labelled:
    """Generate image-like classes: curved manifolds in 40 dimensions that touch, some bimodal."""
    total = min(3 * size // 2, 2000)
    sizes = max((sample_sizes(rng, total, max_groups=14, mean_size=20) for _ in range(3)), key=len)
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
    return stacked(parts)


def compound(rng: Generator, size: int) -> Labelled:
    """Generate two sets of different kinds, side by side."""
    kinds = [separated, necks, crossings, contrasts, bands, lambda rng, n: gaussians(rng, n, 2)]
    parts: list[Labelled] = []
    while len(parts) < 2:
        part = kinds[rng.choice(len(kinds))](rng, max(size // 2, 80))
        parts += [part] * (part.table.shape[1] == 2)
    return packed(rng, parts)


def single(rng: Generator, size: int) -> Labelled:
    """Generate a set with a single group."""
    axes = sample_dimension(rng)
    kinds = [shapes.box, shapes.ball, shapes.gaussian, shapes.gaussian]
    kinds += [shapes.curve, shapes.ribbon] if axes == 2 and size > 50 else []
    return stacked([kinds[rng.choice(len(kinds))](rng, size, axes)])


KINDS: dict[Callable[[Generator, int], Labelled], float] = {
    gaussians: 0.17,
    crowded: 0.04,
    branched: 0.05,
    separated: 0.1,
    sparse: 0.04,
    manifolds: 0.11,
    bands: 0.08,
    tiles: 0.08,
    compound: 0.07,
    necks: 0.07,
    measurements: 0.06,
    crossings: 0.06,
    contrasts: 0.04,
    single: 0.03,
}
"""The probability of each kind of set."""
