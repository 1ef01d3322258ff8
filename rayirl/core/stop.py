"""When a trial ends."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rayirl.errors import InputError
from rayirl.utils.settings import Count, Real, Settings

Clock = Literal["env_steps", "updates"]
"""A count of an algorithm's progress. Each is both a metric and a limit of `Stop`."""


class Stop(Settings):
    """A trial ends at the first of these limits that it reaches."""

    env_steps: Count | None = None
    updates: Count | None = None
    """Gradient updates."""
    iterations: Count | None = None
    seconds: Annotated[Real, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not any(limit for _, limit in self):
            raise InputError(
                "give env_steps, updates, iterations or seconds, such as {env_steps: 50000}."
            )
        return self

    def reached(self, metrics: dict[str, float]) -> bool:
        return self.fraction_done(metrics) >= 1

    def fraction_done(self, metrics: dict[str, float]) -> float:
        """Return how far a trial with these metrics has come towards its nearest limit."""
        return max(metrics.get(name, 0) / limit for name, limit in self if limit)

    def schedule(
        self, steps_per_iteration: int, env_steps_for: Callable[[int], int]
    ) -> dict[str, int]:
        """Return the `schedule_steps` that ends with this stop, unless only seconds are limited."""
        limits = [
            self.env_steps,
            self.updates and env_steps_for(self.updates),
            self.iterations and self.iterations * steps_per_iteration,
        ]
        return {"schedule_steps": min(filter(None, limits))} if any(limits) else {}
