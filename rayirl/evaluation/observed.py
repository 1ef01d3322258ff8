"""The risk of observed returns. It needs no torch, so it serves any model."""

from collections.abc import Sequence

import numpy as np

from rayirl.envs.episodes import Episode, discounted


def empirical_cvar(returns: np.ndarray, level: float) -> float:
    """Return the mean of the worst `level` of `returns`. The one on the boundary counts in part."""
    weights = np.clip(level * returns.size - np.arange(returns.size), 0, 1)
    return float(np.average(np.sort(returns, None), weights=weights))


def observed_risk(episodes: Sequence[Episode], gamma: float, level: float) -> dict[str, float]:
    """Return the mean and the CVaR of the episodes' discounted returns under the env's reward."""
    returns = np.array([discounted(episode.env_rewards, gamma) for episode in episodes])
    return {
        "eval/discounted_return": float(returns.mean()),
        "eval/cvar": empirical_cvar(returns, level),
        "eval/cvar_level": level,
    }
