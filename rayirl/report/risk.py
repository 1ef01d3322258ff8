"""The rule for when tables show the measured and the predicted CVaR."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

CVAR, PREDICTED_CVAR, CVAR_LEVEL = "eval/cvar", "eval/predicted_cvar", "eval/cvar_level"
CVAR_METRICS = (CVAR, PREDICTED_CVAR, CVAR_LEVEL)
DEEP_TAIL = 0.5
"""A lower tail is deep if the CVaR is below the mean by this fraction of the mean's magnitude."""


class Evaluated(Protocol):
    """A trial with its params and final metrics."""

    @property
    def params(self) -> Mapping[str, Any]: ...

    @property
    def metrics(self) -> Mapping[str, float]: ...


def risk_matters(trials: Iterable[Evaluated], metric: str) -> bool:
    """Return whether CVaR ranks the trials, or one is risk-sensitive or has a deep lower tail."""
    return any(
        metric == CVAR or trial.params.get("risk", "mean") != "mean" or _is_deep(trial.metrics)
        for trial in trials
        if CVAR in trial.metrics
    )


def _is_deep(metrics: Mapping[str, float]) -> bool:
    """Return whether the measured or the predicted CVaR is far below the measured mean return."""
    mean = metrics.get("eval/discounted_return", metrics[CVAR])
    return mean - min(metrics[CVAR], metrics.get(PREDICTED_CVAR, mean)) > DEEP_TAIL * abs(mean)
