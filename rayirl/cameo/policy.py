"""A small deterministic network whose weights are one vector, theta."""

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numba import float32 as f32

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.utils.compiling import njit
from rayirl.utils.settings import Count, Settings


class Architecture(Settings):
    """ReLU layers, each stored in theta as its weights [inputs, outputs] and then its bias.

    Numbers enter as (x - shift) * gain, and categories one-hot. A choice is the largest output;
    a bounded continuous action is out / (1 + |out|), stretched over its bounds.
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
        """A table of logits has no bias, which would tie the states' choices together."""
        return bool(self.hidden or self.encoding.numbers)

    @property
    def size(self) -> int:
        return int(sum((before + self.biased) * after for before, after in pairwise(self.widths)))

    @cached_property
    def scaling(self) -> np.ndarray:
        """[2, width]: shift and gain. Those of categories serve descriptors alone."""
        return np.array([self.shift, self.gain], np.float32)

    @cached_property
    def first_ones(self) -> np.ndarray:
        """Where each category's one-hot block starts among the features."""
        return np.array(
            [*accumulate(self.encoding.categories, initial=self.encoding.numbers)][:-1], int
        )

    def is_consistent(self) -> bool:
        scaled = len(self.shift) == len(self.gain) == self.encoding.width
        return scaled and len(self.actions.bounds) == (
            0 if self.actions.count else self.actions.columns
        )

    def states(self, rows: np.ndarray) -> list[Any]:
        """Encoded observations of a tabular env as whole numbers, or tuples of them."""
        starts = [start for part in self.encoding.parts for start in part.starts]
        cells = (rows + ([0] * self.encoding.numbers + starts)).astype(int).tolist()
        return [cell[0] if len(cell) == 1 else tuple(cell) for cell in cells]

    def act(self, thetas: np.ndarray, owners: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The action [B, columns] of policy `thetas[owners[b]]` on each encoded observation."""
        layout = (self.widths, self.biased, self.scaling, self.first_ones, self.actions.limits)
        return _act(thetas, owners, rows, *layout)


@njit(error_model="numpy", inline="always")
def squash(out: float, low: float, high: float) -> float:
    if high - low < np.inf:
        out = low + (high - low) * f32(0.5) * (f32(1) + out / (f32(1) + abs(out)))
    return min(max(out, low), high)


@njit(error_model="numpy")
def _act(
    thetas: np.ndarray,
    owners: np.ndarray,
    rows: np.ndarray,
    widths: np.ndarray,
    biased: bool,
    scaling: np.ndarray,
    first_ones: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    numbers = rows.shape[1] - len(first_ones)
    actions = np.empty((len(rows), max(limits.shape[1], 1)), np.float32)
    x, y = np.empty((2, max(numbers, widths[1:].max())), np.float32)
    for b in range(len(rows)):
        theta, at = thetas[owners[b]], 0
        for i in range(numbers):
            x[i] = (rows[b, i] - scaling[0, i]) * scaling[1, i]
        for layer in range(len(widths) - 1):
            inputs, outputs = widths[layer], widths[layer + 1]
            for j in range(outputs):
                total = theta[at + inputs * outputs + j] if biased else f32(0)
                for i in range(inputs if layer else numbers):
                    total += x[i] * theta[at + i * outputs + j]
                for c in range(0 if layer else len(first_ones)):
                    total += theta[at + (first_ones[c] + int(rows[b, numbers + c])) * outputs + j]
                y[j] = total
            for j in range(outputs):
                x[j] = max(y[j], f32(0))
            at += (inputs + biased) * outputs
        actions[b, 0] = y[: widths[-1]].argmax()
        for j in range(limits.shape[1]):
            actions[b, j] = squash(y[j], limits[0, j], limits[1, j])
    return actions
