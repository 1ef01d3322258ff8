"""Pictures of a search and of how its policies differ (figures 3.7 to 3.10 of the thesis)."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rayirl.cameo.selection import CVAR_LEVEL, Selection
from rayirl.cameo.task import Task

BLUE, ORANGE, PATHS, COMPARED = "#1565c0", "#d9730d", 5, 200
HISTORY = ("env_steps", "search/best_return", "search/return_mean", "search/behaviours")


def draw_all(task: Task, history: np.ndarray, selection: Selection) -> dict[str, Figure]:
    figures = {"progress": progress(history, task.success_return)}
    if not selection.rescored:
        return figures
    table, walks = selection.policies.table, [each.walk for each in selection.rescored]
    if task.grid and walks[0].shape[1] == 1:
        walks = [np.column_stack(np.divmod(walk[:, 0], task.grid[1])) for walk in walks]
    commonest = table.nlargest(PATHS, "visits")
    shares = commonest["visits"] / max(table["visits"].sum(), 1)
    titles = [
        f"#{id}: {share:.1%} of visits" for id, share in zip(commonest["id"], shares, strict=True)
    ]
    figures |= {
        "visitation": visitation(walks, task.grid),
        "paths": paths([walks[id] for id in commonest["id"]], titles, task.grid),
        "similarity": similarity(selection.policies.thetas),
        "risk": risk(table),
    }
    if names := list(selection.rescored[0].descriptors):
        figures["descriptors"] = heat_map(table, [*names, "length_mean"][:2], task)
    return figures


def progress(history: np.ndarray, success_return: float) -> Figure:
    steps, best, mean, behaviours = history.T
    figure, (left, right) = _figure("The search", (9, 3.4), 2)
    left.plot(steps, best, ".-", color=BLUE, label="best so far")
    left.plot(steps, mean, ".-", color=ORANGE, label="mean of proposals")
    left.axhline(success_return, color="grey", linestyle=":", label="success")
    left.set(xlabel="env steps", ylabel="return")
    left.legend(frameon=False)
    right.plot(steps, behaviours, ".-", color=BLUE)
    right.set(xlabel="env steps", ylabel="succeeding cells or paths in the archive", ylim=(0, None))
    return figure


def visitation(walks: list[np.ndarray], grid: tuple[int, int] | None) -> Figure:
    figure, (axes,) = _figure(f"States visited by {len(walks):,} policies, an episode each")
    if grid:
        shares = np.zeros(grid)
        for walk in walks:
            shares[tuple(np.unique(walk.astype(int), axis=0).T)] += 1 / len(walks)
        image = axes.imshow(np.ma.masked_equal(shares, 0), cmap="viridis_r", vmin=0, vmax=1)
        figure.colorbar(image, label="share of policies (white: none)")
        axes.set(xlabel="column", ylabel="row")
        axes.locator_params(integer=True)
    elif (points := np.concatenate(walks)).shape[1] == 1:
        axes.hist(points[:, 0], bins=60, color=BLUE)
        axes.set(xlabel="observation", ylabel="steps sampled")
    else:
        cells = axes.hexbin(*points.T, gridsize=45, bins="log", cmap="viridis_r", linewidths=0.1)
        figure.colorbar(cells, label="steps sampled")
        axes.set(xlabel="observation 0", ylabel="observation 1")
    return figure


def paths(walks: list[np.ndarray], titles: list[str], grid: tuple[int, int] | None) -> Figure:
    name = "The most visited behaviours" + " (star: the last state)" * bool(grid)
    figure, panels = _figure(name, (max(2.4 * len(walks), 5), 2.9), len(walks))
    for axes, walk, title in zip(panels, walks, titles, strict=True):
        axes.set_title(title, size=10)
        if grid:
            axes.imshow(np.indices(grid).sum(0) % 2, cmap="Greys", vmax=12)
            axes.plot(walk[:, 1], walk[:, 0], color=BLUE, marker="o", markevery=[0])
            axes.plot(walk[-1, 1], walk[-1, 0], color=ORANGE, marker="*", markersize=13)
            axes.set(xticks=[], yticks=[])
        else:
            axes.plot(np.linspace(0, 1, len(walk)), walk[:, 0], color=BLUE)
            axes.sharey(panels[0])
            axes.set_xlabel("share of the episode")
            panels[0].set_ylabel("observation 0")
    return figure


def similarity(thetas: np.ndarray) -> Figure:
    ids = np.unique(np.linspace(0, len(thetas) - 1, COMPARED).astype(int))
    directions = thetas[ids] / np.linalg.norm(thetas[ids], axis=1, keepdims=True)
    figure, (axes,) = _figure("Cosine similarity of the policies' weights")
    edges = (-0.5, len(thetas) - 0.5)
    image = axes.imshow(
        directions @ directions.T, cmap="RdBu_r", vmin=-1, vmax=1, extent=(*edges, *edges[::-1])
    )
    figure.colorbar(image)
    axes.set(xlabel="policy id", ylabel="policy id")
    return figure


def heat_map(table: Any, names: list[str], task: Task) -> Figure:
    figure, (axes,) = _figure("The best return at each behaviour")
    ranges = [
        task.params.descriptors.get(name) or (table[name].min(), table[name].max())
        for name in names
    ]
    bins = min(task.params.bins, 64)
    edges = [np.linspace(*_apart(*ends), bins + 1) for ends in ranges]
    x, y = (np.digitize(table[name], cuts[1:-1]) for name, cuts in zip(names, edges, strict=True))
    best = np.full((bins, bins), np.nan)
    np.fmax.at(best, (y, x), table["return_mean"])
    figure.colorbar(axes.pcolormesh(*edges, best), label="mean return")
    axes.set(xlabel=names[0], ylabel=names[1])
    return figure


def risk(table: Any) -> Figure:
    figure, (axes,) = _figure("Risk against return")
    points = axes.scatter(
        table["cvar"],
        table["return_mean"],
        c=table["success_rate"],
        s=16,
        vmin=0,
        vmax=1,
        edgecolors="grey",
        linewidths=0.3,
    )
    figure.colorbar(points, label="share of episodes that succeed")
    axes.set(
        xlabel=f"CVaR: the mean of the worst {CVAR_LEVEL:.0%} of episodes", ylabel="mean return"
    )
    return figure


def _apart(low: float, high: float) -> tuple[float, float]:
    """A constant descriptor still needs a range to be drawn on."""
    margin = 0 if high - low > 1e-6 * abs(high) else 0.05 * abs(high) or 0.5
    return low - margin, high + margin


def _figure(
    title: str, size: tuple[float, float] = (6, 4.6), panels: int = 1
) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(1, panels, squeeze=False)[0]
