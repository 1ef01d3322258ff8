"""A trial that learns one reward from several tasks, with an off-policy loop for each."""

import math
import time
from statistics import fmean
from typing import cast

import torch

from rayirl.agents.base_params import STEPS_PER_ITERATION
from rayirl.agents.collector import Collector
from rayirl.agents.learner import Learner
from rayirl.agents.loop import OffPolicyLoop
from rayirl.algorithms.devices import device_notes, training_device
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.episodes import episode_seeds
from rayirl.io.storage import State
from rayirl.irl.evaluator import ImitationEvaluator, InverseRLEvaluator
from rayirl.irl.params import IRLParams
from rayirl.irl.reward_learner import RewardLearner

PER_TASK = ("eval/return_mean", "irl/normalised_return", "irl/replanned_return")


class MultiTaskTraining:
    """The loops take rounds in turn, and share the trial's steps. The model is the first task's."""

    def __init__(self, trial: Trial) -> None:
        torch.set_num_threads(max(1, int(trial.resources.cpus)))
        self.trial, params = trial, cast(IRLParams, trial.spec.params.parse(trial.params))
        self.every = trial.evaluation.interval(params.schedule_steps)
        self.params = params = params.for_tasks(len(trial.tasks))
        device = training_device(trial.resources)
        seeds = episode_seeds(trial.seed, "tasks", len(trial.tasks))
        self.loops = [
            OffPolicyLoop.local(task.env, params, seed, task.demos, device)
            for task, seed in zip(trial.tasks, seeds, strict=True)
        ]
        first, *others = (loop.call_learner(_reward_learner) for loop in self.loops)
        for each in others:
            each.share(first)
        if initial := trial.initial_model():
            for loop in self.loops:
                loop.warm_start(initial[1])
        self.evaluator = InverseRLEvaluator(trial, self.loops[0])

    def step(self, budget: Budget) -> Metrics:
        start, rows = self.env_steps, []
        end = min(start + STEPS_PER_ITERATION, budget.env_steps)
        while self.env_steps < end and self.updates < budget.updates:
            loop = min(self.loops, key=lambda loop: loop.status.env_steps)
            steps, status = min(end - self.env_steps, self.params.steps_per_round), loop.status
            own = Budget(status.env_steps + steps, status.updates + budget.updates - self.updates)
            rows.append(loop.run_iteration(own))
            if time.monotonic() > budget.deadline:
                break
        known = {k: [row[k] for row in rows if not math.isnan(row.get(k, 0))] for k in rows[0]}
        metrics = {name: fmean(values or [math.nan]) for name, values in known.items()}
        metrics |= {"env_steps": self.env_steps, "updates": self.updates}
        is_due = self.env_steps // self.every > start // self.every
        return metrics | self.evaluator.evaluate() if is_due else metrics

    @property
    def env_steps(self) -> int:
        return sum(loop.status.env_steps for loop in self.loops)

    @property
    def updates(self) -> int:
        return sum(loop.status.updates for loop in self.loops)

    def finish(self) -> Outcome:
        """Evaluate the first task in full, and each task's own agent as `task_N/...`."""
        metrics, imitation = Metrics(), self.evaluator.imitation
        plain = self.trial.evaluation.model_copy(update={"env_config": {}})
        for number, (task, loop) in enumerate(zip(self.trial.tasks, self.loops, strict=True)):
            own = self.trial.model_copy(update=dict(task) | {"evaluation": plain})
            evaluator = ImitationEvaluator(own, self.params)
            scores = evaluator.evaluate(loop.policy(), self.env_steps)
            evaluator.close()
            metrics |= {f"task_{number}/{name}": scores[name] for name in scores.keys() & PER_TASK}
            if number:
                imitation.metrics.other_tasks.append(evaluator.metrics)
        outcome = self.evaluator.finish()
        outcome.metrics |= metrics
        outcome.notes += device_notes(self.trial.resources, self.loops[0].status.device)
        return outcome

    def state(self) -> State:
        return {"tasks": [loop.state() for loop in self.loops]}

    def restore(self, state: State) -> None:
        for loop, saved in zip(self.loops, state["tasks"], strict=True):
            loop.restore(saved)

    def close(self) -> None:
        for loop in self.loops:
            for env in cast(Collector, loop.source).envs:
                env.close()
        self.evaluator.close()


def _reward_learner(learner: Learner) -> RewardLearner:
    return cast(RewardLearner, learner.rewards)
