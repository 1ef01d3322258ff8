"""Generators of labelled training sets. `size` is the approximate number of points.

None makes closed rings, spirals or a pair of moons, which are reserved for testing generalisation.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from rayirl.c2m import shapes
from rayirl.c2m.agreement import renumber
from rayirl.c2m.shapes import rotation, spacing, stretch


class Labelled(NamedTuple):
    """A table [n, d] with the true group [n] of each row."""

    table: np.ndarray
    labels: np.ndarray


def blobs(rng: Generator, size: int = 200) -> Labelled:
    """Generate 2 to 9 isotropic Gaussians in the plane, at least 5 standard deviations apart."""
    count = int(rng.integers(2, 10))
    labels = np.arange(size) % count
    return Labelled(_centres(rng, count, 2, 5, 20)[labels] + rng.normal(size=(size, 2)), labels)


def gaussians(rng: Generator, size: int, axes: int | None = None) -> Labelled:
    """Generate Gaussian-like groups, which overlap or are far apart, heavy-tailed or stretched."""
    axes, sizes = axes or _dimension(rng), _sizes(rng, size, 48 if rng.random() < 0.25 else 9)
    gap = rng.uniform(3, 6) if rng.random() < 0.75 else 6 * 5 ** rng.random()
    variation = rng.choice([0, 0, 0.2, 0.4, 0.6])
    widths = np.exp(variation * rng.normal(size=len(sizes)))
    side = gap * len(sizes) ** (1 / axes) * rng.uniform(0.6, 1.6) * min(1, 2.5 / axes**0.5)
    side *= rng.choice([1, 1, 1, 2])
    centres = _centres(rng, len(sizes), axes, gap * (widths[:, None] + widths) / 2, side)
    dof = rng.choice([4, 1000, 1000])
    parts = [
        centre + width * rng.standard_t(dof, (n, axes)) @ stretch(rng, axes, variation)
        for centre, width, n in zip(centres, widths, sizes, strict=True)
    ]
    table, labels = _labelled(parts)
    return Labelled(table @ stretch(rng, axes, rng.choice([0, 0, 0, 0.5, 1, 1.5])), labels)


def crowded(rng: Generator, size: int) -> Labelled:
    """Generate many Gaussians of similar size, each of which touches several others."""
    axes, per_group = int(rng.choice([2, 2, 2, 2, 3])), 14 * 7 ** rng.random()
    count = int(np.clip(2 * size / per_group, 7, min(48, 2_000 / per_group)))
    gap, variation = rng.uniform(3.4, 5.5), rng.choice([0, 0, 0.25])
    centres = _centres(rng, count, axes, gap, 0.7 * gap * count ** (1 / axes))
    sizes = per_group * np.exp(rng.choice([0, 0.3]) * rng.uniform(-1, 1, count))
    parts = [rng.normal(size=(int(n), axes)) @ stretch(rng, axes, variation) for n in sizes]
    return _labelled([centre + part for centre, part in zip(centres, parts, strict=True)])


def measurements(rng: Generator, size: int) -> Labelled:
    """Generate a few overlapping classes in correlated, skewed, rounded or irrelevant columns."""
    sizes, axes, rank = _sizes(rng, size, 6), rng.integers(3, 31), int(rng.integers(1, 5))
    centres = _centres(rng, len(sizes), rank, rng.uniform(2.4, 4.5), 3)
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
    axes, sizes = rng.choice([2, 2, 2, 2, 3]), _sizes(rng, size, max_groups=9, mean_size=45)
    kinds = [shapes.curve, shapes.ribbon, shapes.box, shapes.ball, shapes.wedge, shapes.gaussian]
    chosen = rng.choice(6, len(sizes), p=rng.dirichlet([0.8, 0.5, 0.4, 0.2, 0.2, 0.4]))
    parts = [_labelled([kinds[kind](rng, n, axes)]) for kind, n in zip(chosen, sizes, strict=True)]
    return _packed(rng, parts)


def sparse(rng: Generator, size: int) -> Labelled:
    """Generate intervals or thin curves far apart, whose random points leave gaps of their own."""
    axes, sizes = rng.choice([1, 1, 2, 2, 3]), _sizes(rng, size, max_groups=5, mean_size=50)
    parts = [shapes.scattered(rng, n, axes) for n in sizes]
    if axes > 1:
        return _packed(rng, [_labelled([part]) for part in parts], rng.uniform(4, 12))
    for earlier, part in pairwise(parts):
        part += earlier.max() - part.min() + 14 * 200 ** rng.random()
    return _labelled(parts)


def branched(rng: Generator, size: int) -> Labelled:
    """Generate shapes with corners and junctions, with a narrow or wide gap between them."""
    sizes = _sizes(rng, size, max_groups=6, mean_size=80)
    return _packed(rng, [_labelled([shapes.strokes(rng, n, 2)]) for n in sizes])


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
        centres = _centres(rng, count, axes, 0.6 / count ** (1 / axes), 1) * sides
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
    axes, sizes = rng.choice([2, 2, 2, 3]), _sizes(rng, size, max_groups=7, mean_size=60)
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
    return _labelled(parts)


def crossings(rng: Generator, size: int) -> Labelled:
    """Generate long, straight groups that cross, meet or lie side by side."""
    axes, sizes = rng.choice([2, 2, 2, 3]), _sizes(rng, size, max_groups=6, mean_size=50)
    angles = (np.arange(len(sizes)) + rng.uniform(-0.2, 0.2, len(sizes))) * np.pi / len(sizes)
    width, scatter = rng.uniform(0.02, 0.3 / len(sizes)), rng.choice([0, 0.6, 1.5])
    offsets, parts = rng.normal(0, scatter, (len(sizes), axes)), []
    if rng.random() < 0.25:
        angles, offsets[:, 1] = 0 * angles, np.arange(len(sizes)) * width * rng.uniform(4.5, 9)
    for n, angle, offset in zip(sizes, angles, offsets, strict=True):
        along = rng.normal(size=(n, 1)) if rng.random() < 0.7 else rng.uniform(-2, 2, (n, 1))
        heading = np.r_[np.cos(angle), np.sin(angle), np.zeros(axes - 2)]
        parts.append(rng.normal(offset + rng.uniform(0.7, 1.3) * along * heading, width))
    return _labelled(parts)


def contrasts(rng: Generator, size: int) -> Labelled:
    """Generate dense groups within a sparse one or at its edge."""
    axes, sizes = rng.choice([2, 2, 2, 3, 5]), _sizes(rng, size, max_groups=4, mean_size=40)
    sparse = rng.choice(2)
    parts = [[shapes.ball(rng, sizes[0], axes) * 2, rng.normal(size=(sizes[0], axes))][sparse]]
    centres = _centres(rng, len(sizes) - 1, axes, 1.2, 2)
    centres += rng.choice([0, 1, 2.2]) * rotation(rng, axes)[0] - centres.mean(0)
    for centre, n in zip(centres, sizes[1:], strict=True):
        width = min((n / sizes[0] / rng.uniform(20, 150)) ** (1 / axes), 0.25)
        parts.append(rng.normal(centre, width, (n, axes)))
    return _labelled(parts)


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
    return _labelled(parts)


def manifolds(rng: Generator, size: int) -> Labelled:
    """Generate image-like classes: curved manifolds in 40 dimensions that touch, some bimodal."""
    total = min(3 * size // 2, 2000)
    sizes = max((_sizes(rng, total, max_groups=14, mean_size=20) for _ in range(3)), key=len)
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


def compound(rng: Generator, size: int) -> Labelled:
    """Generate two sets of different kinds, side by side."""
    kinds = [separated, necks, crossings, contrasts, bands, lambda rng, n: gaussians(rng, n, 2)]
    parts: list[Labelled] = []
    while len(parts) < 2:
        part = kinds[rng.choice(len(kinds))](rng, max(size // 2, 80))
        parts += [part] * (part.table.shape[1] == 2)
    return _packed(rng, parts)


def single(rng: Generator, size: int) -> Labelled:
    """Generate a set with a single group."""
    axes = _dimension(rng)
    kinds = [shapes.box, shapes.ball, shapes.gaussian, shapes.gaussian]
    kinds += [shapes.curve, shapes.ribbon] if axes == 2 and size > 50 else []
    return _labelled([kinds[rng.choice(len(kinds))](rng, size, axes)])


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


def _packed(rng: Generator, parts: list[Labelled], extra_gap: float = 0) -> Labelled:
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


def _dimension(rng: Generator) -> int:
    return int(rng.choice([1, 2, 2, 2, 2, 2, 2, 2, 3, 3, 4, 6, 10, 16, 32, 64]))


def _sizes(rng: Generator, total: int, max_groups: int, mean_size: int = 12) -> np.ndarray:
    """Split about `total` points into 2 to `max_groups` groups, of mean `mean_size` or more.

    They are equal, or differ by factors of up to about 50.
    """
    mean_size = min(mean_size, 3 + total // 10)
    count = rng.integers(2, np.clip(total // mean_size, 2, max_groups) + 1)
    weights = rng.lognormal(0, rng.choice([0, 0, 0.35, 0.7, 1.3]), count)
    smallest = min(mean_size, 8 + mean_size // 8)
    return np.maximum((total * weights / weights.sum()).astype(int), smallest)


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


def _labelled(parts: list[np.ndarray]) -> Labelled:
    """Stack the parts into one set, with a label for each part."""
    return Labelled(np.vstack(parts), np.repeat(np.arange(len(parts)), list(map(len, parts))))
