"""How the service drives an algorithm through a trial."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from rayirl.core.model import Model
from rayirl.core.stop import Stop
from rayirl.io.storage import State

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Metrics = dict[str, float]
EVALUATION_UPDATES = 4_000
"""The default number of gradient updates in a fitted evaluation."""
NO_GPU = "A GPU was reserved, but torch finds none there: it trained on the CPU."


def counts_updates(metrics: Mapping[str, float]) -> bool:
    """Return whether these are the metrics of a trial that takes no env steps."""
    return not metrics.get("env_steps") and bool(metrics.get("updates"))


def step_of(metrics: Mapping[str, float], default: float = 0) -> float:
    """Return the step at which metrics are plotted: the env steps, or without any the updates."""
    return metrics.get("updates" if counts_updates(metrics) else "env_steps", default)


class Budget(NamedTuple):
    """Limits that end an iteration early. The counts are totals since the trial began."""

    env_steps: float = math.inf
    updates: float = math.inf
    deadline: float = math.inf
    """In the time of `time.monotonic`."""

    @classmethod
    def of(cls, stop: Stop, seconds_used: float) -> Self:
        deadline = time.monotonic() + (stop.seconds or math.inf) - seconds_used
        return cls(stop.env_steps or math.inf, stop.updates or math.inf, deadline)


@dataclass
class Outcome:
    """The result of a finished trial."""

    model: Model
    metrics: Metrics
    figures: dict[str, "Figure"]
    notes: list[str] = field(default_factory=list)
    """Warnings for the user about this result."""
    training_metrics: Metrics | None = None
    """If the model is an earlier snapshot, the scores of the final weights."""


class Training(Protocol):
    """An algorithm running one trial. Its class is called with the `Trial`."""

    def step(self, budget: Budget) -> Metrics:
        """Run one iteration. The metrics include each of the algorithm's clocks."""

    def finish(self) -> Outcome:
        """Run the final evaluation."""

    def state(self) -> State:
        """Return all that is needed to continue exactly."""

    def restore(self, state: State) -> None: ...

    def close(self) -> None: ...
