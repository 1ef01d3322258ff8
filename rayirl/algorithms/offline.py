"""A trial that runs the off-policy loop on a dataset. With no env runners, it needs no RLlib."""

from pkgutil import resolve_name
from typing import cast

import torch

from rayirl.agents.base_params import OffPolicyParams
from rayirl.agents.dataset_sampler import DatasetSampler
from rayirl.agents.loop import OffPolicyLoop, PeriodicEvaluation
from rayirl.algorithms.devices import device_notes, training_device
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.conforming import closing
from rayirl.evaluation.trial_dataset import TrialDataset
from rayirl.io.storage import State

ONLINE_METRICS = ("train/return_mean", "train/epsilon")


class OfflineTraining:
    def __init__(self, trial: Trial) -> None:
        torch.set_num_threads(max(1, int(trial.resources.cpus)))
        self.trial, params = trial, cast(OffPolicyParams, trial.spec.params.parse(trial.params))
        self.data = data = TrialDataset(trial, params)
        sampler = DatasetSampler(data.dataset, data.training, params, trial.seed)
        device = training_device(trial.resources)
        with closing(data.stored.spaces(trial.env)) as spaces:
            self.loop = OffPolicyLoop.offline(
                sampler, spaces, params, trial.seed, trial.demos, device
            )
        if initial := trial.initial_model():
            self.loop.warm_start(initial[1])
        self.evaluator = resolve_name(trial.spec.evaluator)(trial, self.loop, data)
        every = trial.evaluation.interval(params.schedule_steps)
        self.loop.evaluation = PeriodicEvaluation(every, self.evaluator.evaluate)

    def step(self, budget: Budget) -> Metrics:
        # The loop's steps are updates here, so it ends its last round at the stop.
        metrics = self.loop.run_iteration(budget._replace(env_steps=budget.updates))
        return {k: x for k, x in metrics.items() if k not in ONLINE_METRICS} | {"env_steps": 0}

    def finish(self) -> Outcome:
        outcome = self.evaluator.finish()
        outcome.notes[:0] = self.data.notes
        outcome.notes += device_notes(self.trial.resources, self.loop.status.device)
        return outcome

    def state(self) -> State:
        return self.loop.state()

    def restore(self, state: State) -> None:
        self.loop.restore(state)

    def close(self) -> None:
        self.evaluator.close()
