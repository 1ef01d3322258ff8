"""The risk measures by which actions can be ranked."""

from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from rayirl.core.model import DEFAULT_CVAR_LEVEL
from rayirl.errors import InputError, suggest

if TYPE_CHECKING:
    from torch import Tensor

    from rayirl.returns.distribution import ReturnDistribution

Measure = Literal["mean", "cvar", "episode_cvar", "wang", "mean_variance"]
_CVAR = DEFAULT_CVAR_LEVEL, 1e-4, 1.0, "cvar's is a fraction of the returns, from 0.0001 to 1"
MEASURES = {
    "mean": (1.0, 1.0, 1.0, "the mean takes no level. Set `risk` to cvar, wang or mean_variance"),
    "cvar": _CVAR,
    "episode_cvar": _CVAR,
    "wang": (-0.75, -4.0, 4.0, "wang's is a shift from -4 to 4, risk-averse below 0"),
    "mean_variance": (0.1, 0.0, 1e9, "mean_variance's is the weight of the variance, 0 or more"),
}
"""Each measure's default level, its lowest and its highest, and the message for any other."""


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
        return self.level if self.is_cvar else DEFAULT_CVAR_LEVEL

    @property
    def is_cvar(self) -> bool:
        return self.measure in ("cvar", "episode_cvar")

    def __call__(self, z: "ReturnDistribution") -> "Tensor":
        match self.measure:
            case "cvar" | "episode_cvar":
                return z.cvar(self.level)
            case "wang":
                return z.wang(self.level)
            case "mean_variance":
                return z.mean - self.level * z.variance
        return z.mean
