"""A trial of `dagger`."""

import math

import torch

from rayirl.algorithms.policy_training import PolicyTraining
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.io.storage import State
from rayirl.irl.dagger import DAgger
from rayirl.irl.dagger_params import DAggerParams
from rayirl.irl.model import PolicyModel
from rayirl.nn.weights import load_weights


class DAggerTraining(PolicyTraining):
    def __init__(self, trial: Trial) -> None:
        torch.set_num_threads(max(1, int(trial.resources.cpus)))
        assert trial.expert
        params, max_steps = DAggerParams.parse(trial.params), trial.evaluation.max_steps
        self.dagger = DAgger(trial.env_spec, trial.expert, params, trial.seed, max_steps)
        if initial := trial.initial_model():
            load_weights(self.dagger.cloning.network, initial[1])
        super().__init__(trial)

    def step(self, budget: Budget) -> Metrics:
        if budget.updates < math.inf:
            needed = self.dagger.params.env_steps_for(int(budget.updates))
            budget = budget._replace(env_steps=min(budget.env_steps, needed))
        self.budget = budget
        return super().step(budget) | self.dagger.metrics()

    def train(self, env_steps: int) -> int:
        self.dagger.run_round(self.budget)
        return self.dagger.env_steps - self.env_steps

    def model(self) -> PolicyModel:
        return self.dagger.model()

    def finish(self) -> Outcome:
        outcome = super().finish()
        outcome.notes += self.dagger.notes()
        return outcome

    def state(self) -> State:
        return self.dagger.state()

    def restore(self, state: State) -> None:
        self.dagger.restore(state)
        self.env_steps = self.dagger.env_steps

    def close(self) -> None:
        self.dagger.player.close()
        super().close()
