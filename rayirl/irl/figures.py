"""Figures of a learnt reward, and of the returns of the expert, the agent and random play."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = {"expert": "#d9730d", "agent": "#1565c0", "random": "#9aa0a6"}
MAX_POINTS, LABELLED_CELLS = 1_500, 100


def reward_map(rewards: np.ndarray, visits: np.ndarray, ends: np.ndarray, title: str) -> Figure:
    """Plot a grid's rewards beside the expert's visits, and frame its terminal cells, `ends`."""
    rows, columns = rewards.shape
    figure = Figure(figsize=(10, 1.2 + min(4 * rows / columns, 6)), layout="constrained")
    panels = figure.subplots(1, 2)
    shown = (
        (rewards, "Learnt reward for entering a cell", "RdBu", (-1, 1)),
        (visits / max(visits.sum(), 1), "The expert's occupancy", "Oranges", (0, None)),
    )
    for axes, (values, name, colours, (low, high)) in zip(panels, shown, strict=True):
        image = axes.imshow(values, cmap=colours, vmin=low, vmax=high)
        figure.colorbar(image, shrink=0.8)
        axes.set(title=name, xticks=[], yticks=[])
        for row, column in np.argwhere(ends):
            x, y = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) * 0.45
            axes.plot(column + x, row + y, color="black", linewidth=1.5)
        for (row, column), value in np.ndenumerate(values):
            if values.size <= LABELLED_CELLS and np.isfinite(value):
                ink = "white" if sum(image.to_rgba(value)[:3]) < 1.5 else "black"
                size = min(11, 60 / columns)
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", c=ink, size=size)
    figure.suptitle(f"{title}. Framed cells are terminal, and absorbing.", parse_math=False)
    return figure


def returns(panels: Mapping[str, Mapping[str, Sequence[float] | np.ndarray]], title: str) -> Figure:
    """Plot a panel for each kind of return, with a row of episodes for each policy."""
    figure = Figure(figsize=(max(5 * len(panels), 7), 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _strips(axes, panels[name])
        axes.set_xlabel(name)
    heading = "The returns of each policy: a dot is an episode, and a bar the mean"
    figure.suptitle(f"{heading}\n{title}", parse_math=False)
    return figure


def _strips(axes: Axes, returns: Mapping[str, Sequence[float] | np.ndarray]) -> None:
    rng = np.random.default_rng(0)
    for row, (who, values) in enumerate(returns.items()):
        some = rng.permutation(values)[:MAX_POINTS]
        axes.scatter(
            some, row + rng.uniform(-0.25, 0.25, len(some)), s=14, c=COLOURS[who], alpha=0.5, lw=0
        )
        axes.vlines(float(np.mean(values)), row - 0.38, row + 0.38, color="black")
    axes.set_yticks(range(len(returns)), list(returns))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
