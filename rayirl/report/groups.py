"""The report's input: runs, grouped by configuration and env."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mean
from typing import Any

import numpy as np

from rayirl.io.fs import StoragePath
from rayirl.report.statistics import Estimate, iqm_estimate

CURVE_POINTS = 100


@dataclass(frozen=True)
class Run:
    """One trial: a configuration trained on one env with one seed."""

    sweep: str
    id: str
    seed: int
    status: str
    score: float | None = None
    """The final value of the metric, if the trial finished and logged it."""
    curve: list[tuple[float, float]] = field(default_factory=list)
    """The learning curve, as pairs of env steps and the metric's value during training."""
    error: str | None = None
    figures: StoragePath | None = None
    trained_for: float = 0
    """The env step at which its exported weights were taken."""
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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

    @cached_property
    def curves(self) -> tuple[np.ndarray, np.ndarray]:
        """The env steps [T] that every seed reached, and each seed's values there [seeds, T]."""
        own = [np.array(run.curve).T for run in self.runs if run.curve and run.status != "failed"]
        if not own:
            return np.empty(0), np.empty((0, 0))
        shortest = min((steps for steps, _ in own), key=lambda steps: steps[-1])
        steps = shortest[::-1][:: math.ceil(len(shortest) / CURVE_POINTS)][::-1]
        return steps, np.array([np.interp(steps, *curve) for curve in own])
