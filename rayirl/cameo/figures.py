"""Figures of a search and of how its policies differ (figures 3.7 to 3.10 of the thesis)."""

import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rayirl.cameo.selection import CVAR_LEVEL, Selection
from rayirl.cameo.task import Task
from rayirl.envs.feature_names import feature_names

Size = tuple[float, float]
BLUE, ORANGE = "#1565c0", "#d9730d"
MAX_PATHS, MAX_COMPARED = 5, 200
HISTORY = ("env_steps", "search/best_return", "search/return_mean", "search/behaviours")
"""The metrics that `progress` plots, as the columns of its `history`."""
DEFAULT_DESCRIPTORS = {
    "drift": "drift: to which side the observations lean\n(a weighted sum of normalised means)",
    "reach": "reach: how far from the centre they are\n(a sum of normalised mean magnitudes)",
}


def draw_all(task: Task, history: np.ndarray, selection: Selection) -> dict[str, Figure]:
    """Return the figures of a finished search, by name. An empty set has only `progress`."""
    figures = {"progress": progress(history, task.success_return, len(selection.rescored))}
    if not selection.rescored:
        return figures
    table = selection.policies.table
    episodes = [each.trajectory for each in selection.rescored]
    if task.grid and episodes[0].shape[1] == 1:
        episodes = [np.column_stack(np.divmod(episode[:, 0], task.grid[1])) for episode in episodes]
    features = feature_names(task.architecture.encoding)
    most_seen = table.nlargest(MAX_PATHS, "visits")
    total = max(table["visits"].sum(), 1)
    titles = [f"#{row.id}: {row.visits / total:.1%} of visits" for row in most_seen.itertuples()]
    figures |= {
        "visitation": visitation(episodes, task.grid, features),
        "paths": paths([episodes[id] for id in most_seen["id"]], titles, task.grid, features[0]),
        "similarity": similarity(selection.policies.thetas),
        "risk": risk(table),
    }
    if names := list(selection.rescored[0].descriptors):
        figures["descriptors"] = heat_map(table, [*names, "length_mean"][:2], task)
    return figures


def progress(history: np.ndarray, success_return: float, exported: int) -> Figure:
    """Plot the returns and the number of candidates against env steps, and the size of the set."""
    steps, best, mean, behaviours = history.T
    figure, (left, right) = _figure("The progress of the search", (10, 4), 2)
    left.plot(steps, best, ".-", color=BLUE, label="best so far")
    left.plot(steps, mean, ".-", color=ORANGE, label="mean of proposals")
    left.axhline(
        success_return, color="grey", linestyle=":", label=f"success_return: {success_return:g}"
    )
    left.set(xlabel="env steps", ylabel="return")
    left.legend(frameon=False)
    right.plot(steps, behaviours, ".-", color=BLUE, label=f"candidates: {behaviours[-1]:,.0f}")
    right.plot(steps[-1], exported, "D", color=ORANGE, label=f"in the exported set: {exported:,}")
    right.set(xlabel="env steps", ylabel="succeeding behaviours", ylim=(0, None))
    right.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    right.legend(frameon=False)
    key = "Candidates succeeded in the search. The set keeps those\nthat succeed again and differ."
    right.set_title(key, size=9)
    for axes in (left, right):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def visitation(
    episodes: list[np.ndarray], grid: tuple[int, int] | None, features: list[str]
) -> Figure:
    """Plot how often states are visited: on the grid, or over the first two observation entries."""
    figure, (axes,) = _figure(f"States visited by {len(episodes):,} policies, an episode each")
    if grid:
        fractions = np.zeros(grid)
        for episode in episodes:
            fractions[tuple(np.unique(episode.astype(int), axis=0).T)] += 1 / len(episodes)
        image = axes.imshow(np.ma.masked_equal(fractions, 0), cmap="viridis_r", vmin=0, vmax=1)
        figure.colorbar(image, label="fraction of policies (white: none)")
        axes.set(xlabel="column", ylabel="row")
        axes.locator_params(integer=True)
    elif (points := np.concatenate(episodes)).shape[1] == 1:
        axes.hist(points[:, 0], bins=60, color=BLUE)
        _label(axes, features[0], "steps sampled")
    else:
        cells = axes.hexbin(*points.T, gridsize=45, bins="log", cmap="viridis_r", linewidths=0.1)
        figure.colorbar(cells, label="steps sampled")
        _label(axes, *features[:2])
    return figure


def paths(
    episodes: list[np.ndarray], titles: list[str], grid: tuple[int, int] | None, feature: str
) -> Figure:
    """Plot each trajectory in a panel: on the grid, or as its first entry over time."""
    name = "An episode of each policy whose behaviour the search visited most"
    name += "\nDot: the first state. Star: the last." if grid else ""
    figure, panels = _figure(name, (max(2.4 * len(episodes), 6), 3.1), len(episodes))
    for axes, episode, title in zip(panels, episodes, titles, strict=True):
        axes.set_title(title, size=10)
        if grid:
            axes.imshow(np.indices(grid).sum(0) % 2, cmap="Greys", vmax=12)
            axes.plot(episode[:, 1], episode[:, 0], color=BLUE, marker="o", markevery=[0])
            axes.plot(episode[-1, 1], episode[-1, 0], color=ORANGE, marker="*", markersize=13)
            axes.set(xticks=[], yticks=[])
        else:
            axes.plot(np.linspace(0, 1, len(episode)), episode[:, 0], color=BLUE)
            axes.sharey(panels[0])
            axes.set_xlabel("fraction of the episode")
            panels[0].set_ylabel(feature, parse_math=False)
    return figure


def similarity(thetas: np.ndarray) -> Figure:
    """Plot the pairwise cosine similarity of the weights of evenly spaced policies."""
    ids = np.unique(np.linspace(0, len(thetas) - 1, MAX_COMPARED).astype(int))
    directions = thetas[ids] / np.linalg.norm(thetas[ids], axis=1, keepdims=True)
    figure, (axes,) = _figure("Cosine similarity of the policies' weights")
    extent = (-0.5, len(thetas) - 0.5, len(thetas) - 0.5, -0.5)
    image = axes.imshow(directions @ directions.T, cmap="RdBu_r", vmin=-1, vmax=1, extent=extent)
    figure.colorbar(image, label="1: alike; 0: unrelated; -1: opposite")
    axes.set(xlabel="policy id", ylabel="policy id")
    return figure


def heat_map(table: pd.DataFrame, names: list[str], task: Task) -> Figure:
    """Plot the best mean return in each cell of a grid over two columns of the table."""
    figure, (axes,) = _figure("The best return of the set's policies at each behaviour")
    bounds = task.params.descriptors
    ranges = [bounds.get(name) or table[name].agg(["min", "max"]) for name in names]
    bins = min(task.params.bins, 64)
    edges = [np.linspace(*_widened(*ends), bins + 1) for ends in ranges]
    x, y = (np.digitize(table[name], cuts[1:-1]) for name, cuts in zip(names, edges, strict=True))
    best = np.full((bins, bins), np.nan)
    np.fmax.at(best, (y, x), table["return_mean"])
    figure.colorbar(axes.pcolormesh(*edges, best), label="mean return")
    features = feature_names(task.architecture.encoding)
    axes.locator_params(nbins=6)
    _label(axes, *(explained(name, features) for name in names))
    return figure


def explained(column: str, features: list[str]) -> str:
    """Return the name of a column of the set's table, with what it measures if it is built in."""
    if found := re.fullmatch(r"mean_(abs_)?obs(?:_(\d+))?", column):
        feature = features[int(found[2] or 0)]
        return f"{column}: the mean {'magnitude ' if found[1] else ''}of {feature}"
    return DEFAULT_DESCRIPTORS.get(column, column)


def risk(table: pd.DataFrame) -> Figure:
    """Plot each policy's mean return against its CVaR, coloured by its success rate."""
    figure, (axes,) = _figure("Risk against return: a dot is a policy of the set")
    x, y, rate = table["cvar"], table["return_mean"], table["success_rate"]
    points = axes.scatter(x, y, c=rate, s=16, vmin=0, vmax=1, edgecolors="grey", linewidths=0.3)
    figure.colorbar(points, label="fraction of episodes that succeed")
    axes.set_xlabel(f"CVaR: the mean of the worst {CVAR_LEVEL:.0%} of episodes")
    axes.set_ylabel("mean return")
    return figure


def _label(axes: Axes, x: str, y: str) -> None:
    """Label the axes with text that may be the user's, and so is not read as mathematics."""
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)


def _widened(low: float, high: float) -> tuple[float, float]:
    """Return the range as it is, or widened if it is too narrow to plot, as for a constant."""
    margin = 0 if high - low > 1e-6 * abs(high) else 0.05 * abs(high) or 0.5
    return low - margin, high + margin


def _figure(title: str, size: Size = (6, 4.6), panels: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])
