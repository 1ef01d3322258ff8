"""A small deterministic policy network whose weights are one flat vector, theta."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numba import float32 as f32

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.utils.compiling import njit
from rayirl.utils.settings import Count, Settings

ArrayTuple = tuple[np.ndarray, ...]
"""Related arrays, passed to a compiled function as one argument."""


class Architecture(Settings):
    """ReLU layers, each stored in theta as its weights [inputs, outputs] and then its bias.

    Continuous observation entries are normalised as (x - shift) * gain, and discrete ones are
    one-hot. A discrete action is the legal outputs' argmax. A bounded continuous action is the
    softsign out / (1 + |out|), rescaled to its bounds.
    """

    encoding: Encoding
    actions: Actions
    hidden: tuple[Count, ...]
    shift: tuple[float, ...]
    gain: tuple[float, ...]

    @cached_property
    def widths(self) -> np.ndarray:
        outputs = self.actions.count or self.actions.columns
        return np.array([self.encoding.features, *self.hidden, outputs])

    @property
    def biased(self) -> bool:
        """Whether layers have a bias. In a table of logits it would couple the states' actions."""
        return bool(self.hidden or self.encoding.numbers)

    @property
    def size(self) -> int:
        """The number of weights in theta."""
        return int(sum((before + self.biased) * after for before, after in pairwise(self.widths)))

    @cached_property
    def scaling(self) -> np.ndarray:
        """The shift and gain [2, width]. Only descriptors use those of discrete entries."""
        return np.array([self.shift, self.gain], np.float32)

    @cached_property
    def one_hot_offsets(self) -> np.ndarray:
        """The feature index at which each discrete entry's one-hot block starts."""
        return np.cumsum([self.encoding.numbers, *self.encoding.categories])[:-1]

    def is_consistent(self) -> bool:
        """Return whether the scaling and action bounds have the sizes that the spaces need."""
        scaled = len(self.shift) == len(self.gain) == self.encoding.width
        bounded = 0 if self.actions.count else self.actions.columns
        return scaled and len(self.actions.bounds) == bounded

    def states(self, rows: np.ndarray) -> list[Any]:
        """Decode the encoded observations of a tabular env into integers, or tuples of them."""
        starts = [start for part in self.encoding.parts for start in part.starts]
        cells = (rows + ([0] * self.encoding.numbers + starts)).astype(int).tolist()
        return [cell[0] if len(cell) == 1 else tuple(cell) for cell in cells]

    def act(
        self,
        thetas: np.ndarray,
        policies: np.ndarray,
        rows: np.ndarray,
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the actions [B, columns] of policy `thetas[policies[b]]` on each `rows[b]`."""
        layout = (self.widths, self.scaling, self.one_hot_offsets, self.actions.limits)
        legal = np.empty((len(rows), 0), bool) if mask is None else mask
        return _act(thetas, policies, rows, legal, layout, self.biased)


@njit(error_model="numpy", inline="always")
def squash(out: float, low: float, high: float) -> float:
    """Map an output into [low, high]: by softsign if both are finite, and else by clipping."""
    if high - low < np.inf:
        out = low + (high - low) * f32(0.5) * (f32(1) + out / (f32(1) + abs(out)))
    return min(max(out, low), high)


@njit(error_model="numpy")
def _act(
    thetas: np.ndarray,
    policies: np.ndarray,
    rows: np.ndarray,
    mask: np.ndarray,
    layout: ArrayTuple,
    biased: bool,
) -> np.ndarray:
    """Run the forward pass of `Architecture.act`. One-hot inputs are read as rows of weights."""
    widths, scaling, offsets, limits = layout
    numbers = rows.shape[1] - len(offsets)
    actions = np.empty((len(rows), max(limits.shape[1], 1)), np.float32)
    x, y = np.empty((2, max(numbers, widths[1:].max())), np.float32)
    for b in range(len(rows)):
        theta, at = thetas[policies[b]], 0
        for i in range(numbers):
            x[i] = (rows[b, i] - scaling[0, i]) * scaling[1, i]
        for layer in range(len(widths) - 1):
            inputs, outputs = widths[layer], widths[layer + 1]
            for j in range(outputs):
                total = theta[at + inputs * outputs + j] if biased else f32(0)
                for i in range(inputs if layer else numbers):
                    total += x[i] * theta[at + i * outputs + j]
                for c in range(0 if layer else len(offsets)):
                    total += theta[at + (offsets[c] + int(rows[b, numbers + c])) * outputs + j]
                y[j] = total
            for j in range(outputs):
                x[j] = max(y[j], f32(0))
            at += (inputs + biased) * outputs
        for j in range(mask.shape[1]):
            y[j] = y[j] if mask[b, j] else -np.inf
        actions[b, 0] = y[: widths[-1]].argmax()
        for j in range(limits.shape[1]):
            actions[b, j] = squash(y[j], limits[0, j], limits[1, j])
    return actions
