"""The iterations of an algorithm that makes gradient updates, and steps no env to learn."""

import math
import time
from abc import ABC, abstractmethod
from statistics import fmean

import torch

from rayirl.core.training import Budget, Metrics
from rayirl.core.trial import Trial


class GradientTraining(ABC):
    """An update counts as `steps_per_update` env steps, so one stop serves every algorithm."""

    steps_per_iteration: int
    steps_per_update: float
    schedule_steps: int

    def __init__(self, trial: Trial) -> None:
        torch.set_num_threads(max(1, int(trial.resources.cpus)))
        self.trial, self.env_steps, self.updates = trial, 0, 0

    @abstractmethod
    def update(self) -> float:
        """Take one gradient step, and return its loss."""

    @abstractmethod
    def evaluate(self) -> Metrics: ...

    def step(self, budget: Budget) -> Metrics:
        start, losses = self.env_steps, []
        self.env_steps = int(min(start + self.steps_per_iteration, budget.env_steps))
        while (reached := self.updates * self.steps_per_update) < self.env_steps:
            losses.append(self.update())
            self.updates += 1
            if self.updates >= budget.updates:
                counted = math.ceil(self.updates * self.steps_per_update)
                self.env_steps = min(self.env_steps, counted)
                break
            if time.monotonic() > budget.deadline:
                self.env_steps = min(self.env_steps, int(reached) + 1)
        if not all(map(math.isfinite, losses)):
            raise FloatingPointError(
                f"the loss is not finite after {self.updates:,} updates. Lower lr."
            )
        metrics: Metrics = {"env_steps": self.env_steps, "updates": self.updates}
        metrics["train/loss"] = fmean(losses or [math.nan])
        every = self.trial.evaluation.interval(self.schedule_steps)
        return metrics | self.evaluate() if self.env_steps // every > start // every else metrics
