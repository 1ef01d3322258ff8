"""Samplers of the points of one group. Each returns about `n` points [n, axes], of any scale."""

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.stats import qmc


def gaussian(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Sample a Gaussian, which is round or up to about 20 times as long as it is wide."""
    return rng.normal(size=(n, axes)) @ stretch(rng, axes, rng.choice([0, 0, 0.5, 1.3]))


def box(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Fill a box, which may be long and thin, and denser towards one end."""
    points = fill(rng, n, np.exp(rng.choice([0, 0.4, 1.2]) * rng.uniform(-1.2, 1.2, axes)))
    if rng.random() < 0.2:
        points[:, 0] *= np.exp(rng.uniform(0.3, 1) * (points[:, 0] / points[:, 0].max() - 1))
    return points


def ball(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Fill the unit ball."""
    if axes > 3:
        normal = rng.normal(size=(n, axes))
        radii = rng.random((n, 1)) ** (1 / axes)
        return normal / np.linalg.norm(normal, axis=1, keepdims=True) * radii
    points = fill(rng, 2 * n + 8, np.full(axes, 2.0)) - 1
    points = points[np.argsort(np.linalg.norm(points, axis=1))[:n]]
    return points / np.linalg.norm(points[-1])


def wedge(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Fill a box from which a corner is cut off: a triangle, a trapezium or an L."""
    sides = np.exp(rng.uniform(-0.5, 0.5, axes))
    points = fill(rng, int(n * rng.uniform(1.3, 2)) + 8, sides)
    corner = (points / sides)[:, :2]
    return points[np.argsort(corner.sum(1) if rng.random() < 0.6 else corner.min(1))[:n]]


def curve(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Sample noisy points along an open curve, evenly or at random, and denser at one end."""
    along = np.sort(rng.random(n)) if rng.random() < 0.4 else np.linspace(0, 1, n)
    along **= rng.choice([1, 1, 1.4])
    flat = np.c_[_path(rng, along), np.zeros((n, axes - 2))]
    return flat + np.exp(rng.uniform(-7.5, -3.4)) * rng.normal(size=(n, axes))


def scattered(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Sample random points about 1 apart, along an interval or a thin curve."""
    a, b = rng.choice([1, 1, 1, 3], 2)
    along = np.sort(rng.beta(a, b, n))
    if axes == 1:
        return n * along[:, None]
    flat = np.c_[n * _path(rng, along), np.zeros((n, axes - 2))]
    return rng.normal(flat, rng.choice([0.02, 0.5, 1.5]))


def ribbon(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Fill a band of constant width around an open curve."""
    path = _path(rng, np.linspace(0, 1, 200))
    return _around(rng, path, 1, max(rng.uniform(0.015, 0.07), 0.6 / n**0.5 / 3), n, axes)


def strokes(rng: Generator, n: int, axes: int) -> np.ndarray:
    """Fill thick, straight strokes, each of which branches off an earlier one or crosses it."""
    lengths, paths = rng.uniform(0.5, 1, rng.integers(2, 6)), [np.zeros(1, complex)]
    square, angle = rng.random() < 0.5, 0.0
    for length in lengths:
        earlier = paths[rng.integers(len(paths))]
        start = earlier[rng.choice([0, len(earlier) // 2, -1, -1])]
        angle += rng.choice([-1, 1]) * (np.pi / 2 if square else rng.uniform(0.7, 2.6))
        along = np.linspace(0, length, 60) - rng.choice([0, 0, 0, 0.5]) * length
        paths.append(start + along * np.exp(1j * angle))
    path, total = np.concatenate(paths), lengths.sum()
    width = max(rng.uniform(0.03, 0.14), 1.2 * total / n)
    return _around(rng, np.c_[path.real, path.imag], total, width, n, axes)


def fill(rng: Generator, n: int, sides: np.ndarray) -> np.ndarray:
    """Fill a box with these sides at random, by a Sobol' sequence, or on a jittered grid."""
    pattern, axes = rng.choice(3, p=[0.55, 0.15, 0.3]), len(sides)
    if pattern == 0 or axes > 3 or n < 20:
        return rng.random((n, axes)) * sides
    if pattern == 1:
        return qmc.Sobol(axes, rng=rng).random_base2(int(n).bit_length())[:n] * sides
    step = (sides.prod() / n) ** (1 / axes)
    grid = np.indices(np.ceil(sides / step).astype(int)).reshape(axes, -1).T
    return step * (grid + rng.choice([0.003, 0.1, 0.25]) * rng.normal(size=grid.shape))


def spacing(points: np.ndarray) -> float:
    """Return the distance within which 95% of the points have two neighbours.

    A gap between groups is visible once it is well above this, however they are filled.
    """
    return float(np.quantile(KDTree(points).query(points, [3])[0], 0.95))


def stretch(rng: Generator, axes: int, amount: float) -> np.ndarray:
    """Return a random symmetric matrix whose log eigenvalues are proportional to `amount`."""
    basis = rotation(rng, axes)
    return basis * np.exp(amount * rng.uniform(-1.2, 1.2, axes)) @ basis.T


def rotation(rng: Generator, axes: int) -> np.ndarray:
    """Return a random orthogonal matrix."""
    return np.linalg.qr(rng.normal(size=(axes, axes)))[0]


def _around(
    rng: Generator, path: np.ndarray, length: float, width: float, n: int, axes: int
) -> np.ndarray:
    """Fill the region within about `width` of the points [m, 2] of a path of this length."""
    low, sides = path.min(0) - width, np.ptp(path, axis=0) + 2 * width
    points = low + fill(rng, int(n * max(sides.prod() / 2 / width / length, 1.2)) + 8, sides)
    points = points[np.argsort(KDTree(path).query(points)[0])[:n]]
    return np.c_[points, np.zeros((len(points), axes - 2))]


def _path(rng: Generator, along: np.ndarray) -> np.ndarray:
    """Return points [n, 2] at these fractions of a random open curve of length 1.

    It is straight, an arc of up to seven eighths of a circle, a wave or a zigzag.
    """
    wave = np.sin(rng.uniform(3, 16) * along + rng.uniform(0, 6))
    sway = rng.choice([0, 0.3, 1]) * (np.sign(wave) if rng.random() < 0.3 else wave)
    heading = rng.choice([0, 1, 1]) * rng.uniform(0, 5.5) * along + sway
    path = np.cumsum(np.diff(along, prepend=0) * np.exp(1j * heading))
    return np.c_[path.real, path.imag]
