"""Labelled sets that the shipped model was not trained on. Each function generates a new one."""

import numpy as np
from sklearn import datasets

from rayirl.c2m.kinds import blobs


def _seed(rng):
    return int(rng.integers(2**31))


def anisotropic(rng):
    table, labels = blobs(rng)
    return table @ [[0.6, -0.6], [-0.4, 0.8]], labels


def circles(rng):
    return datasets.make_circles(200, factor=0.5, noise=0.05, random_state=_seed(rng))


def moons(rng):
    return datasets.make_moons(200, noise=0.05, random_state=_seed(rng))


def spirals(rng):
    arms, along = rng.integers(2, 4), np.sqrt(np.linspace(0.04, 1, 450))
    labels = np.arange(450) % arms
    path = along * np.exp(2j * np.pi * (1.2 * along + labels / arms))
    return np.c_[path.real, path.imag] + rng.normal(0, 0.015, (450, 2)), labels


def chain(rng):
    """Two linked rings in space."""
    labels, turn = np.arange(400) % 2, rng.uniform(0, 2 * np.pi, 400)
    table = np.c_[np.cos(turn) + labels, np.sin(turn) * labels, np.sin(turn) * (1 - labels)]
    return table + rng.normal(0, 0.08, (400, 3)), labels


def target(rng):
    """A blob inside a ring."""
    labels, turn = np.arange(300) % 2, rng.uniform(0, 2 * np.pi, 300)
    table = np.c_[np.cos(turn), np.sin(turn)] * labels[:, None]
    return table + rng.normal(size=(300, 2)) * np.where(labels, 0.07, 0.17)[:, None], labels


def lattice(rng):
    labels = np.arange(750) % 25
    return 4.5 * np.c_[labels // 5, labels % 5] + rng.normal(size=(750, 2)), labels


def nothing(rng):
    return rng.normal(size=(200, rng.integers(2, 10))), np.zeros(200, int)


def tiny(rng):
    labels = np.arange(12) % rng.integers(2, 4)
    return 10 * np.eye(3)[labels] + rng.normal(size=(12, 3)), labels


def pairs(rng):
    """A custom grouping rule: each group is two blobs side by side."""
    count = rng.integers(2, 5)
    labels, turn = np.arange(200) % count, rng.uniform(0, 2 * np.pi, count)
    sides = rng.choice([-5, 5], (200, 1)) * np.c_[np.cos(turn), np.sin(turn)][labels]
    centres = 22 * rng.permutation([(x, y) for x in range(2) for y in range(2)])[:count]
    return centres[labels] + sides + rng.normal(size=(200, 2)), labels


def batches(rng):
    """A custom rule: only the first two columns matter. The others hold larger batch effects."""
    table, labels = blobs(rng)
    return np.c_[
        table, rng.normal(0, 15, (3, 3))[rng.integers(3, size=200)] + rng.normal(0, 4, (200, 3))
    ], labels


PUBLISHED = (blobs, anisotropic, circles, moons)
OTHERS = (spirals, chain, target, lattice, nothing, tiny)
PUBLIC = {
    name: getattr(datasets, f"load_{name}")(return_X_y=True)
    for name in ("digits", "wine", "iris", "breast_cancer")
}
