"""The report's charts, as SVG."""

import base64
import io
import json
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from rayirl.core.training import counts_updates
from rayirl.report.comparison import Summary
from rayirl.report.groups import CPU_SECONDS, ENV_STEPS, SECONDS, Group
from rayirl.report.ranking import iqm
from rayirl.report.statistics import band, profile

WIDTH, HEIGHT, CHARACTER_WIDTH = 5.6, 3.2, 0.085
"""The size of a chart, and the room that a character of a label takes from it, in inches."""
MAX_INTERVALS, MAX_LABEL_LENGTH, LINE_LENGTH = 12, 90, 26
LOG_SCALE_RATIO = 20
"""An axis is logarithmic if its largest value is this many times its smallest."""
CLOCK_LABELS = {
    ENV_STEPS: "env steps",
    CPU_SECONDS: "CPU time (seconds)",
    SECONDS: "wall-clock time (seconds)",
}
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


Colours = Mapping[str, str]
"""The colour of each leading configuration, by its `config_id`."""


def chart(draw: Callable[..., None], *arguments: Any) -> str:
    """Call `draw(axes, *arguments)` on a new figure, and return an SVG data URI."""
    # The browser draws the text, so it does not matter which glyphs our font lacks.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure, file = Figure((WIDTH, HEIGHT)), io.BytesIO()
        draw(figure.subplots(), *arguments)
        figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None})
    return data_uri("svg+xml", file.getvalue())


def data_uri(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def curves(
    axes: Axes, groups: Sequence[Group], colours: Colours, metric: str, clock: str, exported: bool
) -> None:
    """Draw the IQM over seeds against a clock. A cross marks where a configuration was pruned.

    The leaders have colours and bands and, with `exported`, a diamond for each exported model.
    """
    lines = {}
    for group in reversed([group for group in groups if group.runs_with(metric)]):
        x, values = group.curves(metric, clock)
        lines[group] = np.c_[x, iqm(values.T)]
        if not (colour := colours.get(group.config_id)):
            continue
        axes.plot(*lines[group].T, color=colour, marker="o" if len(x) == 1 else "")
        if len(values) > 1:
            axes.fill_between(x, *band(values), color=colour, alpha=0.14, linewidth=0)
        for run in group.runs_with(metric) if exported else ():
            if run.seed in group.by_seed:
                model = run.elapsed(clock, run.trained_for), run.metrics.get(metric, np.nan)
                axes.plot(*model, "D", color=colour, mfc="white", ms=5, zorder=3)
    others = [line for group, line in lines.items() if group.config_id not in colours]
    axes.add_collection(LineCollection(others, colors=GREY, linewidths=0.6, zorder=1))
    pruned = [line[-1] for group, line in lines.items() if group.status == "pruned"]
    axes.plot(*np.reshape(pruned, (-1, 2)).T, "x", color="#555", markersize=4)
    axes.set(xlabel=clock_label(groups, clock), ylabel=_wrapped(metric, 40))
    ends = [line[-1, 0] for group, line in lines.items() if group.status != "pruned"]
    if clock != ENV_STEPS and _spans_orders(ends):
        _log_x(axes)
    else:
        axes.set_xlim(0, None)
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if clock == ENV_STEPS else "{x:,g}")


def intervals(axes: Axes, rows: Sequence[Summary], colours: Colours, name: str, sign: int) -> None:
    """Draw a row for each leading configuration, with its IQM, its interval and each run."""
    rows = rows[:MAX_INTERVALS]
    for y, row in enumerate(rows):
        colour = colours.get(row.entrant.config_id, GREY)
        if row.iqm.low is not None:
            axes.plot(np.array(row.iqm[1:]), [y] * 2, color=colour, linewidth=7, alpha=0.45)
        scores = sign * np.concatenate(row.sample)[:200]
        axes.plot(scores, [y] * len(scores), ".", color="#555", markersize=3)
        axes.plot(row.iqm.value, y, "|", color="black", markersize=11, markeredgewidth=1.5)
    names = without_shared_words([row.entrant.label for row in rows])
    labels = [_wrapped(f"#{rank} {name}") for rank, name in enumerate(names, 1)]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xlabel=_wrapped(name, 40), ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=4)
    lines = [label.split("\n") for label in labels]
    width = WIDTH + 0.5 - CHARACTER_WIDTH * max(len(line) for each in lines for line in each)
    height = len(rows) * (0.18 * max(map(len, lines)) + 0.12)
    cast(Figure, axes.figure).set_size_inches(width, max(height, 1.6))


def profiles(axes: Axes, rows: Sequence[Summary], colours: Colours) -> None:
    """Draw the performance profiles of the leading configurations, with their intervals."""
    levels = np.linspace(-0.005, 1, 202)
    for row in rows:
        if colour := colours.get(row.entrant.config_id):
            fraction, low, high = profile(row.sample, levels)
            axes.plot(levels, fraction, color=colour)
            axes.fill_between(levels, low, high, color=colour, alpha=0.14, linewidth=0)
    axes.set(xlabel="normalised score", ylabel="fraction of runs above it")


def against(axes: Axes, groups: Sequence[Group], param: str, metric: str) -> None:
    """Draw the IQM against a swept param. Pruned configurations are crosses along the bottom."""
    groups = [group for group in groups if param in group.swept]
    xs: Any = [group.swept[param] for group in groups]
    if not all(type(x) in (int, float) and np.isfinite(float(x)) for x in xs):
        names = [x if isinstance(x, str) else json.dumps(x) for x in xs]
        categories = sorted(set(names))
        xs = [categories.index(name) for name in names]
        axes.set_xticks(range(len(categories)), map(_wrapped, categories), rotation=30, ha="right")
        axes.set_xlim(-0.5, len(categories) - 0.5)
    elif _spans_orders(xs):
        _log_x(axes)
    elif all(type(x) is int for x in xs):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    placed = list(zip(xs, groups, strict=True))
    scored = np.array([(x, *group.iqm) for x, group in placed if group.iqm], float).reshape(-1, 4)
    axes.vlines(*scored[:, [0, 2, 3]].T, color=COLOURS[0], alpha=0.35)
    axes.plot(*scored[:, :2].T, "o", color=COLOURS[0], markersize=4)
    pruned = [x for x, group in placed if group.status == "pruned"]
    bottom = axes.get_xaxis_transform()
    axes.plot(pruned, [0.025] * len(pruned), "x", color="#555", transform=bottom)
    axes.set(xlabel=_wrapped(param, 40), ylabel=_wrapped(metric, 40))


def without_shared_words(labels: Sequence[str]) -> list[str]:
    """Remove the words that all the labels have, such as a setting that the leaders share."""
    words = [label.split() for label in labels]
    shared = set(words[0]).intersection(*words)
    return [" ".join([word for word in own if word not in shared] or own) for own in words]


def _spans_orders(values: Sequence[float]) -> bool:
    """Return whether the values are positive, and far enough apart for a logarithmic axis."""
    return 0 < LOG_SCALE_RATIO * min(values, default=0) <= max(values, default=0)


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def _wrapped(text: str, width: int = LINE_LENGTH) -> str:
    """Break a label into lines, and drop control characters, which XML does not allow.

    A very long one loses its middle, since paths and lists tend to differ at their ends.
    """
    text, half = "".join(filter(str.isprintable, text)), MAX_LABEL_LENGTH // 2
    if len(text) > MAX_LABEL_LENGTH:
        text = f"{text[:half]}…{text[-half:]}"
    return textwrap.fill(text, width, break_on_hyphens=False)


def clock_label(groups: Iterable[Group], clock: str) -> str:
    """Return what the x axis counts. A trial on a dataset counts updates in place of env steps."""
    on_dataset = {
        counts_updates(run.metrics) for group in groups for run in group.runs if run.metrics
    }
    if clock != ENV_STEPS or True not in on_dataset:
        return CLOCK_LABELS[clock]
    return "updates" if all(on_dataset) else "env steps, or updates on a dataset"
