"""When tables show the real and the predicted CVaR."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

CVAR, PREDICTED_CVAR, CVAR_LEVEL = "eval/cvar", "eval/predicted_cvar", "eval/cvar_level"
CVAR_METRICS = (CVAR, PREDICTED_CVAR, CVAR_LEVEL)
DEEP_TAIL = 0.5


class Evaluated(Protocol):
    @property
    def params(self) -> Mapping[str, Any]: ...

    @property
    def metrics(self) -> Mapping[str, float]: ...


def risk_matters(trials: Iterable[Evaluated], metric: str) -> bool:
    """Whether the CVaR ranks the trials, or any of them weighs risk or has a deep lower tail."""
    evaluated = [trial for trial in trials if CVAR in trial.metrics]
    return any(
        metric == CVAR or trial.params.get("risk", "mean") != "mean" or _is_deep(trial.metrics)
        for trial in evaluated
    )


def _is_deep(metrics: Mapping[str, float]) -> bool:
    """Whether the real or the predicted CVaR falls far short of the real mean."""
    mean = metrics.get("eval/discounted_return", metrics[CVAR])
    return mean - min(metrics[CVAR], metrics.get(PREDICTED_CVAR, mean)) > DEEP_TAIL * abs(mean)
