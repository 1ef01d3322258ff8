"""Figures of a model's predicted returns against true ones, and of the states that it visited."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit, logit

from rayirl.agents.model import ReturnModel
from rayirl.envs.episodes import Episode
from rayirl.evaluation.calibration import Calibration, Statistic
from rayirl.evaluation.exact import LEVELS, ExactComparison
from rayirl.evaluation.observed import empirical_cvar
from rayirl.evaluation.off_policy import MIN_COVERAGE, OffPolicyEvaluation

MAX_STATES, MAX_ACTIONS, MAX_STEPS = 16, 8, 300
PLOTTED_LEVELS = [0.9, 0.7, 0.5, 0.3, 0.1]
TRUE, LEARNT, GREEDY = "#c3c8cf", "#d9730d", "#1565c0"
TICKS = [0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 0.999]


def of_predictions(check: ExactComparison | Calibration, title: str) -> dict[str, Figure]:
    if isinstance(check, ExactComparison):
        return {"return_distributions": densities(check, title)}
    return {"calibration": calibration(check, title)}


def densities(comparison: ExactComparison, title: str) -> Figure:
    """Plot a panel per state and action, as in figures 4.14 to 4.16 of the thesis."""
    shown = np.argsort(comparison.states[:MAX_STATES])
    legal = ~np.isnan(comparison.w1)
    actions = np.flatnonzero(legal[shown].any(0))[:MAX_ACTIONS]
    pairs = np.ix_(shown, actions)
    grid = _grid(comparison.exact[pairs][legal[pairs]], comparison.learnt[pairs][legal[pairs]])
    width, height = max(2.5 * len(actions), 7.5), 1.7 + max(1.1 * len(shown), 2)
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.5 / width, "right": 1 - 0.2 / width, "top": 1 - 1.25 / height}
    spacing = {"bottom": 0.55 / height, "wspace": 0.06, "hspace": 0.15}
    panels = figure.subplots(len(shown), len(actions), squeeze=False, gridspec_kw=margins | spacing)
    for (row, column), axes in np.ndenumerate(panels):
        pair = state, action = shown[row], actions[column]
        if legal[pair]:
            colour = GREEDY if action == comparison.greedy[state] else LEARNT
            _draw(axes, grid, comparison.exact[pair], comparison.learnt[pair], colour)
        else:
            _style_density(axes, grid)
        note = f"W1 {comparison.w1[pair]:.2g}" if legal[pair] else "illegal"
        axes.text(0.98, 0.96, note, transform=axes.transAxes, ha="right", va="top", size=8)
        if row == 0:
            axes.set_title(f"action {comparison.actions[action]}", size=10)
        if column == 0:
            axes.set_ylabel(f"state {comparison.states[state]}")
        if row == len(shown) - 1:
            axes.set_xlabel("discounted return")
        else:
            axes.set_xticks([])
    if panels.size < comparison.w1.size:
        title += f" ({panels.size} of {comparison.w1.size:,} state-actions)"
    key = (
        "Grey: exact. Line: learnt (blue for the greedy action). One narrow kernel smooths both.\n"
        "W1 is the Wasserstein distance between the two, in units of return."
    )
    heading = f"Learnt and exact return distributions\n{title}"
    figure.text(0.5, 1 - 0.1 / height, heading, ha="center", va="top", size=12, parse_math=False)
    figure.text(0.5, 1 - 0.58 / height, key, ha="center", va="top", size=9, color="#555555")
    return figure


def calibration(result: Calibration, title: str) -> Figure:
    """Draw the predicted returns from the start over the evaluation's, with their mean and CVaR."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    density, quantiles = figure.subplots(1, 2)
    seen, predicted = (np.quantile(x, LEVELS) for x in (result.observed, result.predicted))
    _draw(density, _grid(seen, predicted), seen, predicted, GREEDY)
    density.set(xlabel="discounted return from the start", ylabel="density (smoothed)")
    marks: dict[str, Statistic] = {"mean": np.mean, f"CVaR at {result.level:g}": result.cvar}
    summary = [
        f"{name}: {of(result.observed):.3g} real, {of(result.predicted):.3g} predicted"
        for name, of in marks.items()
    ]
    density.set_title("\n".join(summary), size=10, loc="left")
    density.axvline(result.observed.mean(), color="#555555", linestyle=":", label="real mean")
    density.axvline(result.cvar(result.observed), color=LEARNT, linestyle=":", label="real CVaR")
    density.fill_between([], [], color=TRUE, label="real")
    density.plot([], [], color=GREEDY, label="predicted")
    density.legend(edgecolor="none", framealpha=1, loc="upper left", ncols=2)
    _draw_quantiles(
        quantiles, result.observed, result.predicted, len(result.observed), ("real", "predicted")
    )
    figure.suptitle(f"Predicted returns against those of real episodes\n{title}", parse_math=False)
    return figure


def off_policy(evaluation: OffPolicyEvaluation, metrics: Mapping[str, float], title: str) -> Figure:
    """Draw a policy's estimated returns over those that were logged, with the value's interval."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    density, quantiles = figure.subplots(1, 2)
    logged, estimated = evaluation.logged_returns, evaluation.returns
    pair = [np.quantile(x, LEVELS) for x in (logged, estimated)]
    _draw(density, _grid(*pair), pair[0], pair[1], GREEDY)
    value, low, high, cvar = (
        metrics[f"ope/{x}"] for x in ("value", "value_low", "value_high", "cvar")
    )
    density.axvspan(low, high, color=GREEDY, alpha=0.15, linewidth=0, label="value: 90% interval")
    density.axvline(cvar, color=LEARNT, linestyle=":", label="estimated CVaR")
    density.legend(edgecolor="none", framealpha=1, loc="upper left", ncols=2)
    density.set(xlabel="discounted return from the start", ylabel="density (smoothed)")
    level, coverage = metrics["ope/cvar_level"], metrics["ope/coverage"]
    doubt = "" if coverage >= MIN_COVERAGE else ", too little to rely on this"
    summary = (
        f"value: {value:.3g} ({low:.3g} to {high:.3g}) estimated, {logged.mean():.3g} logged\n"
        f"CVaR at {level:g}: {cvar:.3g} estimated, {empirical_cvar(logged, level):.3g} logged\n"
        f"coverage: {coverage:.0%}{doubt}"
    )
    density.set_title(summary, size=10, loc="left")
    _draw_quantiles(
        quantiles, logged, estimated, len(logged), ("logged", "estimated for the policy")
    )
    heading = f"The policy's estimated returns against those of the log\n{title}"
    figure.suptitle(heading, parse_math=False)
    return figure


def _draw_quantiles(
    axes: Axes, real: np.ndarray, predicted: np.ndarray, episodes: int, names: tuple[str, str]
) -> None:
    """Plot two quantile functions, on a logit scale of levels that gives rare outcomes room."""
    rarest = np.clip(1 / episodes, 1e-3, 0.05)
    levels = expit(np.linspace(logit(rarest), -logit(rarest), 400))
    steps = np.quantile(real, levels, method="inverted_cdf")
    axes.plot(levels, steps, color=TRUE, linewidth=5, label=f"{names[0]}, in {episodes:,} episodes")
    axes.plot(levels, np.quantile(predicted, levels), color=GREEDY, label=names[1])
    axes.set(xscale="logit", xlabel="quantile level", ylabel="discounted return from the start")
    ticks = [tick for tick in TICKS if rarest <= min(tick, 1 - tick) + 1e-9]
    axes.set_xticks(ticks, [f"{100 * tick:g}%" for tick in ticks])
    axes.minorticks_off()
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="best")


def quantiles_along(model: ReturnModel, episode: Episode, title: str) -> Figure:
    """Plot five predicted quantiles at each step of a traced episode, and the realised return."""
    trace = episode.trace or []
    steps = np.arange(0, len(trace), math.ceil(len(trace) / MAX_STEPS))
    z = model.returns_along(episode, steps.tolist())
    predicted = z.quantiles(torch.tensor(PLOTTED_LEVELS))
    rest = model.greedy_returns(
        [episode.last_obs], [episode.last_mask] if model.needs_mask else None
    )
    realised = [0.0 if episode.terminated else rest.mean.item()]
    for reward in reversed(episode.rewards):
        realised.append(reward + model.params.gamma * realised[-1])
    figure = Figure(figsize=(8.5, 4))
    axes = figure.add_axes((0.09, 0.13, 0.72, 0.72))
    for level, line in zip(PLOTTED_LEVELS, predicted.numpy(), strict=True):
        alpha = 1 - 1.6 * abs(level - 0.5)
        axes.plot(steps, line, c=GREEDY, alpha=alpha, label=f"quantile {level}")
    label = "realised" if episode.terminated else "realised, then\npredicted past\nthe time limit"
    axes.plot(realised[:0:-1], c=LEARNT, linestyle="--", label=label)
    axes.set(xlabel="step of one episode", ylabel="discounted return from here")
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.spines[["top", "right"]].set_visible(False)
    heading = f"Predicted quantiles of the remaining return, and what one episode got\n{title}"
    figure.suptitle(heading, parse_math=False)
    return figure


def visited(
    obs: np.ndarray, title: str, names: Sequence[str] = ("observation[0]", "observation[1]")
) -> Figure:
    """Plot the first two features of observations, coloured by when they were collected."""
    figure = Figure(figsize=(7, 4.6))
    axes = figure.add_axes((0.12, 0.12, 0.86, 0.75))
    progress = np.linspace(0, 1, len(obs))
    dots = axes.scatter(obs[::-1, 0], obs[::-1, 1], c=progress[::-1], s=3, linewidths=0)
    figure.colorbar(dots, label="from the oldest step in the buffer to the newest")
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)
    figure.suptitle(f"States visited in training\n{title}", parse_math=False)
    return figure


def _grid(true: np.ndarray, learnt: np.ndarray) -> np.ndarray:
    low = min(true.min(), learnt[..., 10].min())
    high = max(true.max(), learnt[..., -10].max())
    margin = 0.08 * max(high - low, 0.05 * abs(high)) or 1.0
    return np.linspace(low - margin, high + margin, 300)


def _draw(axes: Axes, grid: np.ndarray, true: np.ndarray, learnt: np.ndarray, colour: str) -> None:
    exact, ours = _smooth(true, grid), _smooth(learnt, grid)
    axes.fill_between(grid, exact, color=TRUE, linewidth=0)
    axes.plot(grid, ours, color=colour, linewidth=1.2)
    axes.set_ylim(0, 1.25 * max(exact.max(), ours.max()))
    _style_density(axes, grid)


def _style_density(axes: Axes, grid: np.ndarray) -> None:
    axes.set(xlim=(grid[0], grid[-1]), yticks=[])
    axes.spines[["top", "right", "left"]].set_visible(False)


def _smooth(quantiles: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return a kernel density estimate on `grid`, since exact returns are atoms with no density."""
    width = np.ptp(grid) / 80
    kernels = np.exp(-0.5 * np.minimum(((grid[:, None] - quantiles) / width) ** 2, 100))
    return kernels.mean(1) / (width * math.sqrt(2 * math.pi))
