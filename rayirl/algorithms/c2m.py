"""A trial of `c2m`. It has no env, so its env steps count gradient updates."""

import math
import time
from pathlib import Path
from statistics import fmean

import torch

from rayirl.c2m import examples, figures
from rayirl.c2m.learner import EXAMINING, LOOKING, Learner, mean_metrics
from rayirl.c2m.params import UPDATES_PER_ITERATION, C2MParams
from rayirl.c2m.shapes import Labelled
from rayirl.core.trial import Metrics, Outcome, Trial
from rayirl.io import fs
from rayirl.io.storage import State


class C2MTraining:
    def __init__(self, trial: Trial) -> None:
        torch.set_num_threads(max(1, int(trial.resources.cpus)))
        self.trial, files = trial, list[Labelled]()
        if trial.demos:
            with fs.local(fs.parse_path(trial.demos)) as folder:
                files, _ = examples.read(str(folder), None, Path())
        self.learner = Learner(C2MParams.parse(trial.params), files, trial.seed)

    def step(self, seconds_left: float) -> Metrics:
        learner, evaluation, deadline = (
            self.learner,
            self.trial.evaluation,
            time.monotonic() + seconds_left,
        )
        before = learner.updates
        end = min(before + UPDATES_PER_ITERATION, self.trial.stop.env_steps or math.inf)
        losses = [learner.update()]
        while learner.updates < end and time.monotonic() < deadline:
            losses.append(learner.update())
        if not math.isfinite(loss := fmean(losses)):
            raise FloatingPointError(
                f"the loss is not finite after {learner.updates:,} updates. Lower lr."
            )
        metrics = {"env_steps": learner.updates, "updates": learner.updates, "train/loss": loss}
        every = evaluation.interval(learner.params.schedule_steps)
        if learner.updates // every > before // every:
            metrics |= mean_metrics(learner.examine(LOOKING, evaluation.periodic_episodes))
        return metrics | {"train/sets": len(learner.lessons)}

    def finish(self) -> Outcome:
        checks = self.learner.examine(EXAMINING, self.trial.evaluation.episodes)
        drawn = {
            "clusterings": figures.clusterings(checks),
            "mislabelling": figures.mislabelling(checks),
        }
        return Outcome(self.learner.model, mean_metrics(checks), drawn, self.learner.notes())

    def state(self) -> State:
        return self.learner.state()

    def restore(self, state: State) -> None:
        self.learner.restore(state)

    def close(self) -> None:
        """It holds nothing open."""
