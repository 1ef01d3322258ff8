"""Kinds of set that the training generator does not make.

An earlier critic's errors on `letters`, `lattice` and `rolled_strips` each led to a related kind of
training set. The other kinds had no such influence.
"""

import numpy as np
from matplotlib.textpath import TextPath
from scipy.spatial.distance import cdist
from sklearn import datasets


def _seed(rng):
    return int(rng.integers(2**31))


def _plane(points):
    return np.c_[points.real, points.imag]


def spirals(rng, n):
    arms, along = rng.integers(2, 5), np.sqrt(np.linspace(0.04, 1, n))
    labels, turns = np.arange(n) % arms, rng.uniform(0.6, 1.4)
    path = along * np.exp(2j * np.pi * (turns * along + labels / arms))
    return rng.normal(_plane(path), rng.uniform(0.03, 0.12) / arms / turns), labels


def rings(rng, n):
    labels = rng.integers(rng.integers(2, 4), size=n)
    radius = rng.normal(labels + rng.uniform(0.3, 1), rng.uniform(0.04, 0.15))
    return _plane(radius * np.exp(2j * np.pi * rng.random(n))), labels


def unequal_moons(rng, n):
    few = int(n * rng.uniform(0.2, 0.5))
    noise = rng.uniform(0.04, 0.12)
    return datasets.make_moons((few, n - few), noise=noise, random_state=_seed(rng))


def chain_links(rng, n):
    labels, turn = np.arange(n) % rng.integers(2, 5), rng.uniform(0, 2 * np.pi, n)
    sides = np.sin(turn)[:, None] * np.eye(2)[labels % 2]
    return rng.normal(np.c_[np.cos(turn) + 1.3 * labels, sides], rng.uniform(0.04, 0.11)), labels


def letters(rng, n):
    """Evenly filled capital letters, side by side."""
    table, labels, left = [], [], 0
    for number, letter in enumerate(rng.choice(list("CEFHLMNSTUVWXYZ"), rng.integers(2, 6))):
        path = TextPath((0, 0), letter, size=1, prop={"family": "DejaVu Sans", "weight": "bold"})
        points = rng.random((20 * n, 2)) * 1.2
        points = points[path.contains_points(points)]
        table.append(points + np.r_[left - points[:, 0].min(), 0])
        labels.append(np.full(len(points), number))
        left = table[-1][:, 0].max() + rng.uniform(0.12, 0.25)
    rows = rng.permutation(sum(map(len, table)))[:n]
    return np.vstack(table)[rows], np.concatenate(labels)[rows]


def pinwheel(rng, n):
    arms = rng.integers(3, 8)
    labels, radius = np.arange(n) % arms, rng.normal(1, 0.28, n)
    angle = 2 * np.pi * labels / arms + rng.uniform(0.1, 0.35) * np.exp(radius)
    return _plane((radius + 1j * rng.normal(0, 0.06, n)) * np.exp(1j * angle)), labels


def rolled_strips(rng, n):
    """Two or three Swiss rolls along one axis."""
    table, _ = datasets.make_swiss_roll(n, noise=0.2, random_state=_seed(rng))
    labels = np.arange(n) % rng.integers(2, 4)
    table[:, 1] = table[:, 1] / 7 + rng.uniform(6, 9) * labels
    return table, labels


def core_and_shell(rng, n):
    labels, table = np.arange(n) % 2, rng.normal(size=(n, rng.integers(3, 9)))
    shell = table / np.linalg.norm(table, axis=1, keepdims=True) * rng.normal(1, 0.05, (n, 1))
    return np.where(labels[:, None], shell, table * 0.25 / table.shape[1] ** 0.5), labels


def hypercube(rng, n):
    """scikit-learn's correlated classes on a hypercube's corners, with useless columns."""
    shape = {"n_informative": 4, "n_classes": int(rng.integers(2, 7)), "n_clusters_per_class": 1}
    spacing = {"class_sep": rng.uniform(2, 3.5), "flip_y": 0, "random_state": _seed(rng)}
    return datasets.make_classification(n, rng.integers(8, 21), **shape, **spacing)


def lattice(rng, n):
    side = rng.integers(3, 6)
    labels = np.arange(n) % side**2
    return rng.normal(rng.uniform(4, 6) * np.c_[labels // side, labels % side]), labels


def snowman(rng, n):
    """Discs of shrinking size, each resting on the last."""
    radii = rng.uniform(0.6, 0.8) ** np.arange(rng.integers(2, 5))
    labels = rng.choice(len(radii), n, p=radii**2 / (radii**2).sum())
    disc = radii[labels] * np.sqrt(rng.random(n)) * np.exp(2j * np.pi * rng.random(n))
    return _plane(disc + 1j * (2 * radii.cumsum() - radii)[labels]), labels


def face_in_noise(rng, n):
    """A ring around two eyes and a mouth, in 5% of background noise."""
    labels, turn = rng.choice(4, n, p=[0.5, 0.12, 0.12, 0.26]), rng.random(n)
    parts = (
        np.exp(2j * np.pi * turn),
        -0.35 + 0.3j,
        0.35 + 0.3j,
        0.55 * np.exp(-1j * (0.6 + 2 * turn)),
    )
    table = rng.normal(
        _plane(np.choose(labels, parts)), np.array([[3], [6], [6], [3]])[labels] / 100
    )
    noise = rng.uniform(-1.2, 1.2, (n // 20, 2))
    return np.r_[table, noise], np.r_[labels, labels[cdist(noise, table).argmin(1)]]


HELD_OUT = (
    *(spirals, rings, unequal_moons, chain_links, letters, pinwheel, rolled_strips),
    *(core_and_shell, hypercube, lattice, snowman, face_in_noise),
)
