"""What an agent expects along an episode, and where it has been."""

import numpy as np
import torch
from matplotlib.figure import Figure

from rayirl.agents.model import ReturnModel
from rayirl.envs.episodes import Episode
from rayirl.evaluation.figures import GREEDY, LEARNT

LEVELS, MAX_STEPS = [0.9, 0.7, 0.5, 0.3, 0.1], 300


def quantiles_along(model: ReturnModel, episode: Episode, title: str) -> Figure:
    """Five quantiles of the return at each step of a traced episode, and the return that came."""
    seen = [obs for obs, _ in episode.trace or ()]
    steps = np.arange(0, len(seen), -(-len(seen) // MAX_STEPS))
    predicted = model.greedy_returns([seen[step] for step in steps]).quantiles(torch.tensor(LEVELS))
    came = [0.0 if episode.terminated else model.greedy_returns([episode.last_obs]).mean.item()]
    for reward in reversed(episode.rewards):
        came.append(reward + model.params.gamma * came[-1])
    figure = Figure(figsize=(8.5, 3.8))
    axes = figure.add_axes((0.09, 0.14, 0.72, 0.76))
    for level, line in zip(LEVELS, predicted.numpy(), strict=True):
        axes.plot(
            steps, line, c=GREEDY, alpha=1 - 1.6 * abs(level - 0.5), label=f"quantile {level}"
        )
    axes.plot(came[:0:-1], c=LEARNT, linestyle="--", label="what came")
    axes.set(xlabel="step of one episode", ylabel="discounted return from here")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, parse_math=False)
    return figure


def visited(rows: np.ndarray, title: str) -> Figure:
    """Observations [N, 2] in the order of training."""
    figure = Figure(figsize=(7, 4.6))
    axes = figure.add_axes((0.12, 0.12, 0.86, 0.79))
    share = np.linspace(0, 1, len(rows))
    dots = axes.scatter(rows[::-1, 0], rows[::-1, 1], c=share[::-1], s=3, linewidths=0)
    figure.colorbar(dots, label="from the oldest step in the buffer to the newest")
    axes.set(xlabel="observation[0]", ylabel="observation[1]")
    figure.suptitle(f"{title}: states visited", parse_math=False)
    return figure
