"""The report's charts, as SVG."""

import base64
import io
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from rayirl.report.comparison import Summary
from rayirl.report.groups import Group
from rayirl.report.ranking import iqm
from rayirl.report.statistics import band, profile

MAX_INTERVALS, MAX_LABEL_LENGTH = 20, 44
GREY = "#b4b9c0"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""The colours of the leading configurations. All others are grey."""
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Users' text may hold dollar signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "rayirl",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
}


def chart(draw: Callable[..., None], *arguments: Any, width: float = 6) -> str:
    """Call `draw(axes, *arguments)` on a figure `width` inches wide, and return an SVG data URI."""
    # The browser draws the text, so it does not matter which glyphs our font lacks.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure, file = Figure((width, 3.4)), io.BytesIO()
        draw(figure.subplots(), *arguments)
        figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None})
    return data_uri("svg+xml", file.getvalue())


def data_uri(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def curves(axes: Axes, groups: Sequence[Group], metric: str, exported: bool) -> None:
    """Draw the IQM over seeds during training. A cross marks where a configuration was pruned.

    The leaders have colours and bands and, with `exported`, a diamond for each exported model.
    """
    groups = [group for group in groups if len(group.curves[0])]
    lines = [np.c_[group.curves[0], iqm(group.curves[1].T)] for group in groups]
    axes.add_collection(LineCollection(lines[len(COLOURS) :], colors=GREY, linewidths=0.6))
    for group, line, colour in zip(groups, lines, COLOURS, strict=False):
        steps, values = group.curves
        axes.plot(*line.T, color=colour, marker="o" if len(steps) == 1 else "")
        if len(values) > 1:
            axes.fill_between(steps, *band(values), color=colour, alpha=0.14, linewidth=0)
    _legend(axes, [group.label for group in groups])
    for group, colour in zip(groups if exported else (), COLOURS, strict=False):
        models = [(run.trained_for, run.score) for run in group.runs if run.seed in group.by_seed]
        axes.plot(*np.array(models, float).reshape(-1, 2).T, "D", color=colour, mfc="white", ms=5)
    ends = [line[-1] for group, line in zip(groups, lines, strict=True) if group.status == "pruned"]
    axes.plot(*np.reshape(ends, (-1, 2)).T, "x", color="#555", markersize=4)
    key = " (lines: training; diamonds: each seed's exported model)" if exported else ""
    axes.set(xlabel=f"env steps{key}", ylabel=metric, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def intervals(axes: Axes, rows: Sequence[Summary], name: str, sign: int) -> None:
    """Draw a row for each leading configuration, with its IQM, its interval and each run."""
    rows = rows[:MAX_INTERVALS]
    for y, row in enumerate(rows):
        colour = COLOURS[y] if y < len(COLOURS) else GREY
        if row.iqm.low is not None:
            axes.plot(np.array(row.iqm[1:]), [y] * 2, color=colour, linewidth=7, alpha=0.45)
        scores = sign * np.concatenate(row.sample)[:200]
        axes.plot(scores, [y] * len(scores), ".", color="#555", markersize=3)
        axes.plot(row.iqm.value, y, "|", color="black", markersize=11, markeredgewidth=1.5)
    axes.set_yticks(range(len(rows)), [_short(row.entrant.label) for row in rows])
    axes.set(xlabel=f"{name}: IQM, its interval, and each run", ylim=(len(rows) - 0.5, -0.5))


def profiles(axes: Axes, rows: Sequence[Summary]) -> None:
    """Draw the performance profiles of the leading configurations, with their intervals."""
    levels = np.linspace(-0.005, 1, 202)
    for row, colour in zip(rows, COLOURS, strict=False):
        fraction, low, high = profile(row.sample, levels)
        axes.plot(levels, fraction, color=colour)
        axes.fill_between(levels, low, high, color=colour, alpha=0.14, linewidth=0)
    _legend(axes, [row.entrant.label for row in rows])
    axes.set(xlabel="normalised score", ylabel="fraction of runs above it")


def against(axes: Axes, groups: Sequence[Group], param: str, metric: str) -> None:
    """Draw the IQM against a swept param. Pruned configurations are crosses along the bottom."""
    groups = [group for group in groups if param in group.swept]
    xs: Any = [group.swept[param] for group in groups]
    if not all(type(x) in (int, float) and np.isfinite(float(x)) for x in xs):
        names = [x if isinstance(x, str) else json.dumps(x) for x in xs]
        categories = sorted(set(names))
        xs = [categories.index(name) for name in names]
        axes.set_xticks(range(len(categories)), map(_short, categories), rotation=30, ha="right")
        axes.set_xlim(-0.5, len(categories) - 0.5)
    elif min(xs) > 0 and max(xs) >= 20 * min(xs):
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=lambda x, _: f"{x:g}", minor_formatter=NullFormatter())
    elif all(type(x) is int for x in xs):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    placed = list(zip(xs, groups, strict=True))
    scored = np.array([(x, *group.iqm) for x, group in placed if group.iqm], float).reshape(-1, 4)
    axes.vlines(*scored[:, [0, 2, 3]].T, color=COLOURS[0], alpha=0.35)
    axes.plot(*scored[:, :2].T, "o", color=COLOURS[0], markersize=4)
    pruned = [x for x, group in placed if group.status == "pruned"]
    bottom = axes.get_xaxis_transform()
    axes.plot(pruned, [0.025] * len(pruned), "x", color="#555", transform=bottom)
    axes.set(xlabel=_short(param) + (" (x: pruned, so no score)" if pruned else ""), ylabel=metric)


def _legend(axes: Axes, labels: Sequence[str]) -> None:
    """Label the lines drawn so far, in a legend above the axes."""
    lines = axes.get_lines()
    names = list(map(_short, labels[: len(lines)]))
    axes.legend(lines, names, loc="lower left", bbox_to_anchor=(0, 1), frameon=False, ncols=2)


def _short(text: str) -> str:
    """Truncate a label, and drop control characters, which XML does not allow."""
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"
