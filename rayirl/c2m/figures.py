"""Pictures of clusterings, and of the score against mislabelled points."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayirl.c2m.agreement import accuracy, matched
from rayirl.c2m.learner import Check

SHOWN_SETS, SHOWN_POINTS = 6, 20_000
_COLOURS = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))


def clustering(table: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Figure:
    """The first two columns of `table`, under these names."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    _scatter(axes := figure.subplots(), table, labels)
    count = labels.max() + 1
    axes.set_title(f"{count} cluster{'s' * int(count > 1)}")
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1] if table.shape[1] > 1 else "row", parse_math=False)
    for label in range(min(count, 50)):
        middle = np.median(_plane(table)[labels == label], axis=0)
        inside = _plane(table)[labels == label]
        place = inside[((inside - middle) ** 2).sum(1).argmin()]
        axes.annotate(str(label), place, ha="center", va="center", weight="bold", bbox=_BADGE)
    return figure


def clusterings(checks: Sequence[Check]) -> Figure:
    shown = checks[:SHOWN_SETS]
    figure = Figure(figsize=(max(2.3 * len(shown), 6), 5.2), layout="constrained")
    panels = figure.subplots(2, len(shown), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (above, below), check in zip(panels.T, shown, strict=True):
        _scatter(above, check.points, check.truth)
        _scatter(below, check.points, matched(check.truth, check.found))
        above.set_title(f"{check.truth.max() + 1} groups in {check.points.shape[1]}-d", size=10)
        share = accuracy(check.truth, check.found)
        below.set_title(f"{check.found.max() + 1} found, {share:.0%} right", size=10)
    figure.suptitle("Held-out sets on their first two principal components")
    return figure


def mislabelling(checks: Sequence[Check]) -> Figure:
    """Figure 6.6 of the thesis."""
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for check in checks[:30]:
        axes.plot(
            100 * check.wrong_shares, check.scores, color=_COLOURS[0], alpha=0.45, linewidth=1
        )
    axes.set(xlabel="% of points mislabelled", ylabel="score", title="A line for each held-out set")
    return figure


_BADGE = {"boxstyle": "circle", "facecolor": "white", "alpha": 0.8, "linewidth": 0}


def _scatter(axes: Axes, table: np.ndarray, labels: np.ndarray) -> None:
    every = -(-len(table) // SHOWN_POINTS)
    size = np.clip(3000 * every / len(table), 2, 14)
    x, y = _plane(table)[::every].T
    axes.scatter(x, y, c=_COLOURS[labels[::every] % 20], s=size, linewidths=0)


def _plane(table: np.ndarray) -> np.ndarray:
    return table[:, :2] if table.shape[1] > 1 else np.c_[table, np.arange(len(table))]
