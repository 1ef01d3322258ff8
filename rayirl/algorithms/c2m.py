"""A trial of `c2m`. It has no env, so each gradient update counts as one env step."""

from pathlib import Path

from rayirl.algorithms.gradient import GradientTraining
from rayirl.c2m import examples, figures
from rayirl.c2m.learner import EXAMINING, LOOKING, Learner, mean_metrics
from rayirl.c2m.params import UPDATES_PER_ITERATION, C2MParams
from rayirl.c2m.shapes import Labelled
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.io import fs
from rayirl.io.storage import State


class C2MTraining(GradientTraining):
    steps_per_iteration, steps_per_update = UPDATES_PER_ITERATION, 1

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        files: list[Labelled] = []
        if trial.demos:
            with fs.local(fs.parse_path(trial.demos)) as folder:
                files, _ = examples.read(str(folder), None, Path())
        self.learner = Learner(C2MParams.parse(trial.params), files, trial.seed)
        self.schedule_steps = self.learner.params.schedule_steps

    def update(self) -> float:
        return self.learner.update()

    def evaluate(self) -> Metrics:
        return mean_metrics(self.learner.examine(LOOKING, self.trial.evaluation.periodic_episodes))

    def step(self, budget: Budget) -> Metrics:
        return super().step(budget) | {"train/sets": len(self.learner.lessons)}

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
        self.env_steps = self.updates = self.learner.updates

    def close(self) -> None:
        """It holds nothing open."""
