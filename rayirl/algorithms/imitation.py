"""A trial of `bc` or `maxent_irl`."""

from typing import cast

from rayirl.agents.base_params import STEPS_PER_ITERATION
from rayirl.algorithms.gradient import GradientTraining
from rayirl.core.catalogue import find_algorithm
from rayirl.core.training import Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.errors import InputError
from rayirl.evaluation.trial_dataset import TrialDataset
from rayirl.io.storage import State
from rayirl.irl.demo_params import OfflineParams
from rayirl.irl.evaluator import ImitationEvaluator
from rayirl.irl.model import PolicyModel
from rayirl.nn.weights import load_weights


class ImitationTraining(GradientTraining):
    steps_per_iteration = STEPS_PER_ITERATION

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        params_class = cast(type[OfflineParams], find_algorithm(trial.algorithm).params)
        self.params = params = params_class.parse(trial.params)
        self.steps_per_update, self.schedule_steps = params.steps_per_update, params.schedule_steps
        self.data = TrialDataset(trial, params) if trial.dataset else None
        self.evaluator = ImitationEvaluator(trial, params, self.data.stored if self.data else None)
        self.learner = params.learner(self.evaluator.metrics, trial.seed)
        if initial := trial.initial_model():
            try:
                load_weights(self.learner.export()[0], initial[1])
            except RuntimeError:  # With no env, the spaces come from the demonstrations.
                message = "the model was trained on other observations or actions than these."
                raise InputError(message, ("init_from",)) from None

    def update(self) -> float:
        return self.learner.update(self.params.learning_rate(self.updates * self.steps_per_update))

    def evaluate(self) -> Metrics:
        metrics = self.evaluator.evaluate(model := self._model(), self.env_steps)
        return metrics | self.data.evaluate(model) if self.data else metrics

    def finish(self) -> Outcome:
        outcome = self.evaluator.finish(model := self._model(), self.env_steps)[0]
        if data := self.data:
            outcome.notes = list(dict.fromkeys(data.notes + outcome.notes))
        if data and data.has_rewards:
            title = self.trial.title(model.gamma, self.env_steps)
            data.finish(outcome, data.off_policy(model), title)
        return outcome

    def _model(self) -> PolicyModel:
        network, reward = self.learner.export()
        env = self.trial.env and self.trial.env.with_own_reward()
        return PolicyModel(self.params, network, env, reward)

    def state(self) -> State:
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "learner": self.learner.state(),
        }

    def restore(self, state: State) -> None:
        self.env_steps, self.updates = state["env_steps"], state["updates"]
        self.learner.restore(state["learner"])

    def close(self) -> None:
        self.evaluator.close()
