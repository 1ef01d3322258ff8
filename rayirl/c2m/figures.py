"""Figures of clusterings, and of the critic's score against the fraction of mislabelled points."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayirl.c2m.agreement import accuracy, align
from rayirl.c2m.learner import Evaluation

MAX_PANELS, MAX_LINES, MAX_BADGES, MAX_POINTS = 6, 30, 50, 20_000
_COLOURS = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
_BADGE = {"boxstyle": "circle", "facecolor": "white", "alpha": 0.8, "linewidth": 0}


def clustering(table: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Figure:
    """Plot the first two columns of `table`, with each cluster's index near its median."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    plotted = _scatter(axes := figure.subplots(), table, labels)
    count = labels.max() + 1
    axes.set_title("1 cluster" if count == 1 else f"{count} clusters")
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1] if table.shape[1] > 1 else "row", parse_math=False)
    for label in range(min(count, MAX_BADGES)):
        members = plotted[labels == label]
        central = members[((members - np.median(members, axis=0)) ** 2).sum(1).argmin()]
        axes.annotate(str(label), central, ha="center", va="center", weight="bold", bbox=_BADGE)
    return figure


def clusterings(evaluations: Sequence[Evaluation]) -> Figure:
    """Plot the first few sets, with the true groups above and the predicted clusters below."""
    shown = evaluations[:MAX_PANELS]
    figure = Figure(figsize=(max(2.3 * len(shown), 6), 5.2), layout="constrained")
    panels = figure.subplots(2, len(shown), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (above, below), (points, truth, found, *_) in zip(panels.T, shown, strict=True):
        _scatter(above, points, truth)
        _scatter(below, points, align(truth, found))
        above.set_title(f"{truth.max() + 1} groups in {points.shape[1]}-d", size=10)
        below.set_title(f"{found.max() + 1} found, {accuracy(truth, found):.0%} right", size=10)
    panels[0, 0].set_ylabel("true groups")
    panels[1, 0].set_ylabel("predicted clusters")
    figure.suptitle("Held-out sets on their first two principal components")
    return figure


def mislabelling(evaluations: Sequence[Evaluation]) -> Figure:
    """Plot the score against the percentage of mislabelled points (figure 6.6 of the thesis)."""
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for each in evaluations[:MAX_LINES]:
        axes.plot(100 * each.mislabelled, each.scores, color=_COLOURS[0], alpha=0.45, linewidth=1)
    axes.set(xlabel="% of points mislabelled", ylabel="the critic's score of the clustering")
    axes.set_title(
        "A good critic's score falls as points are mislabelled\nA line is a held-out set"
    )
    return figure


def _scatter(axes: Axes, table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Plot the first two columns, or a single one against the row index, and return them [n, 2]."""
    plane = table[:, :2] if table.shape[1] > 1 else np.c_[table, np.arange(len(table))]
    stride = math.ceil(len(table) / MAX_POINTS)
    size = np.clip(3000 * stride / len(table), 2, 14)
    x, y = plane[::stride].T
    axes.scatter(x, y, c=_COLOURS[labels[::stride] % 20], s=size, linewidths=0)
    return plane
