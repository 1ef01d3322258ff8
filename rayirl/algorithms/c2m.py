"""A trial of `c2m`. It has no env, so each gradient update counts as one env step."""

from pathlib import Path

from rayirl.algorithms.gradient import GradientTraining
from rayirl.c2m import examples, figures
from rayirl.c2m.learner import FINAL_EVAL_STREAM, PERIODIC_EVAL_STREAM, Learner, mean_metrics
from rayirl.c2m.params import UPDATES_PER_ITERATION, C2MParams
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.io import fs
from rayirl.io.storage import State


class C2MTraining(GradientTraining):
    """Runs a `Learner` in iterations, and keeps its count of updates."""

    steps_per_iteration, steps_per_update = UPDATES_PER_ITERATION, 1

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        files = examples.LabelledFiles([], [], [])
        if trial.demos:
            with fs.local(fs.parse_path(trial.demos)) as folder:
                files = examples.read([str(folder)], None, Path())
        self.learner = Learner(C2MParams.parse(trial.params), files.sets, trial.seed, files.columns)
        self.schedule_steps = self.learner.params.schedule_steps

    def update(self) -> float:
        return self.learner.update(self.updates)

    def evaluate(self) -> Metrics:
        count = self.trial.evaluation.periodic_episodes
        return mean_metrics(self.learner.evaluate(PERIODIC_EVAL_STREAM, count))

    def step(self, budget: Budget) -> Metrics:
        return super().step(budget) | {"train/sets": len(self.learner.examples)}

    def finish(self) -> Outcome:
        results = self.learner.evaluate(FINAL_EVAL_STREAM, self.trial.evaluation.episodes)
        plots = {
            "clusterings": figures.clusterings(results),
            "mislabelling": figures.mislabelling(results),
        }
        return Outcome(self.learner.model, mean_metrics(results), plots, self.learner.notes())

    def state(self) -> State:
        return {"updates": self.updates} | self.learner.state()

    def restore(self, state: State) -> None:
        self.learner.restore(state)
        self.env_steps = self.updates = state["updates"]

    def close(self) -> None:
        """Do nothing: there is no env or process to release."""
