"""What actions are ranked by, besides the mean."""

from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from rayirl.errors import InputError, suggest

if TYPE_CHECKING:
    from torch import Tensor

    from rayirl.returns.distribution import ReturnDistribution

Measure = Literal["mean", "cvar", "wang", "mean_variance"]
MEASURES = {
    "mean": (1.0, 1.0, 1.0, "the mean takes no level. Set `risk` to cvar, wang or mean_variance"),
    "cvar": (0.1, 1e-4, 1.0, "cvar's is the share of worst returns, from 0.0001 to 1"),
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

    def __call__(self, z: "ReturnDistribution") -> "Tensor":
        match self.measure:
            case "cvar":
                return z.cvar(self.level)
            case "wang":
                return z.wang(self.level)
            case "mean_variance":
                return z.mean - self.level * z.variance
        return z.mean
