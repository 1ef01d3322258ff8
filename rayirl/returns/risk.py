"""Risk measures: of predicted distributions, which rank actions, and of observed returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from rayirl.envs.episodes import Episode, discounted
from rayirl.errors import InputError, suggest

if TYPE_CHECKING:
    from torch import Tensor

    from rayirl.returns.distribution import ReturnDistribution

Measure = Literal["mean", "cvar", "wang", "mean_variance"]
DEFAULT_CVAR_LEVEL = 0.1
MEASURES = {
    "mean": (1.0, 1.0, 1.0, "the mean takes no level. Set `risk` to cvar, wang or mean_variance"),
    "cvar": (
        DEFAULT_CVAR_LEVEL,
        1e-4,
        1.0,
        "cvar's is the share of worst returns, from 0.0001 to 1",
    ),
    "wang": (-0.75, -4.0, 4.0, "wang's is a shift from -4 to 4, cautious below 0"),
    "mean_variance": (0.1, 0.0, 1e9, "mean_variance's is the weight of the variance, 0 or more"),
}
"""Each measure's default level, its lowest and highest, and what to say of any other."""


class Risk(NamedTuple):
    measure: str
    level: float

    @classmethod
    def of(cls, measure: str, level: float | None) -> Self:
        if measure not in MEASURES:
            raise InputError(f"unknown measure. {suggest(measure, MEASURES)}", ("risk",))
        default, lowest, highest, meaning = MEASURES[measure]
        if level is not None and not lowest <= level <= highest:
            raise InputError(f"{meaning}; got {level:g}.", ("risk_level",))
        return cls(measure, default if level is None else level)

    @property
    def cvar_level(self) -> float:
        """The level at which to report a CVaR: its own, or else the default."""
        return self.level if self.measure == "cvar" else DEFAULT_CVAR_LEVEL

    def __call__(self, z: "ReturnDistribution") -> "Tensor":
        match self.measure:
            case "cvar":
                return z.cvar(self.level)
            case "wang":
                return z.wang(self.level)
            case "mean_variance":
                return z.mean - self.level * z.variance
        return z.mean


def empirical_cvar(returns: np.ndarray, level: float) -> float:
    """The mean of the worst `level` of `returns`. The one on the boundary counts in part."""
    weights = np.clip(level * returns.size - np.arange(returns.size), 0, 1)
    return float(np.average(np.sort(returns, None), weights=weights))


def observed_risk(episodes: Sequence[Episode], gamma: float, level: float) -> dict[str, float]:
    """The mean and CVaR of the env's own discounted rewards, up to where each episode stopped."""
    returns = np.array([discounted(episode.env_rewards, gamma) for episode in episodes])
    return {
        "eval/discounted_return": float(returns.mean()),
        "eval/cvar": empirical_cvar(returns, level),
        "eval/cvar_level": level,
    }
