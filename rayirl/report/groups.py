"""Trials as a report sees them, and the seeds of one configuration on one env."""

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
    sweep: str
    id: str
    seed: int
    status: str
    score: float | None = None
    """Of a finished trial that logged the metric."""
    curve: list[tuple[float, float]] = field(default_factory=list)
    """Steps, and the values of the weights in training at each."""
    error: str | None = None
    figures: StoragePath | None = None
    trained_for: float = 0
    """The env steps behind its exported weights."""
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Group:
    config_id: str
    env: str | None
    label: str
    runs: list[Run]
    algorithm: str = ""
    swept: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> str:
        statuses = {run.status for run in self.runs}
        order = ("pruned", "running", "pending", "interrupted", "finished", "failed")
        return next(each for each in order if each in statuses)

    @cached_property
    def by_seed(self) -> dict[int, float]:
        scored = (run for run in self.runs if self.status != "pruned")
        return {run.seed: run.score for run in scored if run.score is not None}

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array(list(self.by_seed.values()), float)

    @property
    def lost(self) -> int:
        return sum(run.status in ("finished", "failed") and run.score is None for run in self.runs)

    def mean_of(self, metric: str) -> float | None:
        """The mean of another metric over the seeds that have a score."""
        scored = [run for run in self.runs if run.seed in self.by_seed]
        values = [run.metrics[metric] for run in scored if metric in run.metrics]
        return mean(values) if values else None

    @cached_property
    def iqm(self) -> Estimate | None:
        return iqm_estimate([self.scores]) if len(self.scores) else None

    @cached_property
    def curves(self) -> tuple[np.ndarray, np.ndarray]:
        """Steps [T] that all its seeds got to, and each seed's values there [seeds, T]."""
        own = [np.array(run.curve).T for run in self.runs if run.curve and run.status != "failed"]
        if not own:
            return np.empty(0), np.empty((0, 0))
        first = min((steps for steps, _ in own), key=lambda steps: steps[-1])
        steps = first[::-1][:: -(-len(first) // CURVE_POINTS)][::-1]
        return steps, np.array([np.interp(steps, *curve) for curve in own])
