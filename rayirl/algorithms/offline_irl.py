"""A trial of `bc` or `maxent_irl`. Its env steps are nominal: see `steps_per_update`."""

import math
import time
from statistics import fmean
from typing import Any

import torch

from rayirl.agents.params import STEPS_PER_ITERATION
from rayirl.core.catalogue import find_method
from rayirl.core.trial import Metrics, Outcome, Trial
from rayirl.io.storage import State
from rayirl.irl.cloning import Cloning
from rayirl.irl.evaluator import IRLEvaluator
from rayirl.irl.maxent import MaxEnt
from rayirl.irl.model import PolicyModel
from rayirl.irl.params import MaxEntParams


class OfflineTraining:
    def __init__(self, trial: Trial) -> None:
        torch.set_num_threads(max(1, int(trial.resources.cpus)))
        self.trial, self.env_steps, self.updates = trial, 0, 0
        kind: Any = find_method(trial.algorithm).params
        self.params = kind.parse(trial.params)
        self.evaluator = IRLEvaluator(trial, self.params)
        known = self.evaluator.evidence
        given = (known.trained_on, known.encoding, known.actions, self.params, trial.seed)
        self.learner: Cloning | MaxEnt
        if isinstance(self.params, MaxEntParams) and known.benchmark:
            self.learner = MaxEnt(*given, known.benchmark.table, known.benchmark.rows)
        else:
            self.learner = Cloning(*given)

    def step(self, seconds_left: float) -> Metrics:
        params, before, deadline = self.params, self.env_steps, time.monotonic() + seconds_left
        end = int(min(before + STEPS_PER_ITERATION, self.trial.stop.env_steps or math.inf))
        losses = []
        while (reached := self.updates * params.steps_per_update) < end:
            losses.append(self.learner.update(params.learning_rate(reached)))
            self.updates += 1
            if time.monotonic() > deadline:
                end = min(end, int(reached) + 1)
        if not all(map(math.isfinite, losses)):
            raise FloatingPointError(
                f"the loss is not finite after {self.updates:,} updates. Lower lr."
            )
        self.env_steps = end
        loss = fmean(losses or [math.nan])
        metrics = {"env_steps": end, "updates": self.updates, "train/loss": loss}
        every = self.trial.evaluation.interval(params.schedule_steps)
        if end // every > before // every:
            model = self._model()
            metrics |= self.evaluator.look(model, model.learnt, end)
        return metrics

    def finish(self) -> Outcome:
        model = self._model()
        outcome, model.learnt, _ = self.evaluator.finish(model, model.learnt, self.env_steps)
        return outcome

    def _model(self) -> PolicyModel:
        network, reward = self.learner.export()
        env = self.trial.env and self.trial.env.with_own_reward()
        return PolicyModel(self.params, network, env, reward)

    def state(self) -> State:
        counts = {"env_steps": self.env_steps, "updates": self.updates}
        return counts | {"learner": self.learner.state()}

    def restore(self, state: State) -> None:
        self.env_steps, self.updates = state["env_steps"], state["updates"]
        self.learner.restore(state["learner"])

    def close(self) -> None:
        self.evaluator.close()
