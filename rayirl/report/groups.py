"""The report's input: runs, grouped by configuration and env."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rayirl.io.fs import StoragePath
from rayirl.report.statistics import Estimate, iqm_estimate

CURVE_POINTS = 100
RETURN = "eval/return_mean"
ENV_STEPS, CPU_SECONDS, SECONDS = "env_steps", "cpu_seconds", "seconds"
"""The clocks against which a learning curve can be drawn."""


@dataclass(frozen=True)
class Run:
    """One trial: a configuration trained on one env with one seed."""

    sweep: str
    id: str
    seed: int
    status: str
    score: float | None = None
    """The final value of the metric, if the trial finished and logged it."""
    curves: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """For each plotted metric and clock, pairs of env steps and its value during training."""
    error: str | None = None
    figures: StoragePath | None = None
    model: StoragePath | None = None
    trained_for: float = 0
    """The env step at which its exported weights were taken."""
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def has_clock(self, clock: str) -> bool:
        """Return whether the trial logged this clock from its first iteration on."""
        return 0 < len(self.curves.get(clock, ())) >= len(self.curves.get(SECONDS, ()))

    def elapsed(self, clock: str, steps: ArrayLike) -> np.ndarray:
        """Return the clock's values at these env steps."""
        if clock == ENV_STEPS:
            return np.asarray(steps, float)
        return np.interp(np.asarray(steps, float), *np.array([(0, 0), *self.curves[clock]]).T)


@dataclass(eq=False)
class Group:
    """The runs of one configuration on one env, one per seed."""

    config_id: str
    env: str | None
    label: str
    runs: list[Run]
    algorithm: str = ""
    swept: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> str:
        """The first of the statuses below that any of its runs has."""
        order = ("pruned", "running", "pending", "interrupted", "finished", "failed")
        return min((run.status for run in self.runs), key=order.index)

    @cached_property
    def by_seed(self) -> dict[int, float]:
        """The score of each seed that has one. A pruned configuration has none."""
        scored = [] if self.status == "pruned" else self.runs
        return {run.seed: run.score for run in scored if run.score is not None}

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array(list(self.by_seed.values()), float)

    @property
    def lost(self) -> int:
        """The number of runs that failed, or finished without a score."""
        return sum(run.status in ("finished", "failed") and run.score is None for run in self.runs)

    def mean_of(self, metric: str) -> float | None:
        """Return the mean of another metric over the seeds that have a score."""
        scored = [run for run in self.runs if run.seed in self.by_seed]
        values = [run.metrics[metric] for run in scored if metric in run.metrics]
        return mean(values) if values else None

    @cached_property
    def iqm(self) -> Estimate | None:
        """The interquartile mean of the scores, or None if there are none."""
        return iqm_estimate([self.scores]) if len(self.scores) else None

    def runs_with(self, metric: str) -> list[Run]:
        """Return the runs that have a learning curve of this metric, and did not fail."""
        return [run for run in self.runs if run.curves.get(metric) and run.status != "failed"]

    def curves(self, metric: str, clock: str = ENV_STEPS) -> tuple[np.ndarray, np.ndarray]:
        """Return the clock's values [T], and each seed's values of the metric there [seeds, T].

        Seeds are aligned at the env steps that all of them reached. A time is their mean there.
        """
        if not (runs := self.runs_with(metric)):
            return np.empty(0), np.empty((0, 0))
        own = [np.array(run.curves[metric]).T for run in runs]
        shortest = min((steps for steps, _ in own), key=lambda steps: steps[-1])
        steps = shortest[::-1][:: math.ceil(len(shortest) / CURVE_POINTS)][::-1]
        elapsed = np.mean([run.elapsed(clock, steps) for run in runs], axis=0)
        return elapsed, np.array([np.interp(steps, *curve) for curve in own])
