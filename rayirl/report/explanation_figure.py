"""The figure of an `Explanation`."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rayirl.report.explanation import Explanation, Feature, Spread

REWARD, DEMONSTRATED, UNSEEN = "#1565c0", "#d9730d", "#6b7075"
MAX_EFFECTS, MAX_CURVES, COLUMNS, ROW_HEIGHT, MAX_LABEL = 12, 8, 4, 0.22, 80
HEADINGS = {
    "best_states": "The best states",
    "worst_states": "The worst states",
    "endings": "What each kind of ending pays",
    "disagreements": "Where the seeds disagree most",
}


def explanation_figure(explanation: Explanation, title: str) -> Figure:
    """Plot each feature's effect and curve, and the rewards of the states that stand out."""
    features, seeds = explanation.features[:MAX_EFFECTS], len(explanation.rewards)
    curves = sorted(explanation.features, key=lambda x: -np.ptp(x.curve.mean))[:MAX_CURVES]
    groups = {HEADINGS[name]: x for name in HEADINGS if (x := explanation.states[name])}
    rows = math.ceil(len(curves) / COLUMNS)
    heights = [0.9 + ROW_HEIGHT * len(features), 0.5 + 1.9 * rows]
    heights.append(sum(0.7 + ROW_HEIGHT * len(each) for each in groups.values()) + 0.6)
    figure = Figure(figsize=(10, sum(heights) + 0.7), layout="constrained")
    top, middle, bottom = figure.subfigures(3, height_ratios=heights, squeeze=False).ravel()

    axes = top.subplots()
    _intervals(
        axes, [x.name for x in features], [x.effect for x in features], [REWARD] * len(features)
    )
    axes.set_title("Each feature's effect", loc="left")
    axes.set_xlabel(
        "reward per step for one standard deviation more; for a category, best less worst"
    )

    panels = middle.subplots(
        rows, math.ceil(len(curves) / rows), sharey=True, squeeze=False
    ).ravel()
    for axes, feature in zip(panels, curves, strict=False):
        _curve(axes, feature)
    for axes in panels[len(curves) :]:
        axes.set_visible(False)
    panels[0].set_ylabel("change in reward")
    middle.suptitle("The reward as one feature varies. Orange ticks are demonstrated values.")

    ratios = [len(each) for each in groups.values()]
    panels = bottom.subplots(len(groups), height_ratios=ratios, squeeze=False).ravel()
    for axes, (heading, states) in zip(panels, groups.items(), strict=True):
        colours = [DEMONSTRATED if each.is_demonstrated else UNSEEN for each in states]
        _intervals(axes, list(map(explanation.label, states)), [x.reward for x in states], colours)
        axes.set_title(heading, loc="left")
    panels[-1].set_xlabel("reward. Orange is demonstrated, and grey is not.")

    spread = f"90% intervals over {seeds} seeds" if seeds > 1 else "one seed, so no intervals"
    figure.suptitle(f"What the learnt reward pays for: {spread}\n{title}", parse_math=False)
    return figure


def _intervals(
    axes: Axes, labels: Sequence[str], spreads: Sequence[Spread], colours: Sequence[str]
) -> None:
    for row, ((mean, low, high), colour) in enumerate(zip(spreads, colours, strict=True)):
        axes.plot(mean, row, "o", color=colour)
        if low is not None:
            axes.hlines(row, low, high, color=colour)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(labels)), [each[:MAX_LABEL] for each in labels], parse_math=False)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)


def _curve(axes: Axes, feature: Feature) -> None:
    x, (mean, low, high) = feature.values, feature.curve
    axes.plot(x, mean, "o" if feature.std is None else "-", color=REWARD)
    if low is not None:
        band = axes.vlines if feature.std is None else axes.fill_between
        band(x, low, high, color=REWARD, alpha=0.25)
    if feature.std is None:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ticks = feature.demonstrated[:300]
    ticks = ticks[(x.min() <= ticks) & (ticks <= x.max())]
    axes.vlines(ticks, 0, 0.05, DEMONSTRATED, alpha=0.3, transform=axes.get_xaxis_transform())
    axes.set_xlabel(feature.name[:MAX_LABEL], parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
