"""A trial of an algorithm on the off-policy loop, as a real RLlib algorithm."""

from pkgutil import resolve_name
from typing import Protocol
from unittest.mock import patch

import ray
import torch

from rayirl.agents.loop import PeriodicEvaluation
from rayirl.algorithms.devices import device_notes, training_device
from rayirl.algorithms.rllib.algorithm import OffPolicyAlgorithm, rllib_classes
from rayirl.algorithms.rllib.config import OffPolicyConfig
from rayirl.algorithms.rllib.envs import SpecEnv
from rayirl.core.catalogue import find_algorithm
from rayirl.core.resources import Resources
from rayirl.core.stop import Stop
from rayirl.core.training import Budget, Metrics, Outcome
from rayirl.core.trial import Trial
from rayirl.envs.watchdog import active_limits
from rayirl.errors import EnvError
from rayirl.io.storage import State

MAX_DELAY = 10
"""Fail if no update is made in this many times the env steps that `stop.updates` should need."""


class LoopEvaluator(Protocol):
    """What a catalogue row names as its `evaluator`. It is called with the trial and the loop."""

    def evaluate(self) -> Metrics:
        """Evaluate the current weights, during training."""

    def finish(self) -> Outcome:
        """Choose the model to export, and evaluate it."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...

    def close(self) -> None: ...


class RLlibTraining:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        # RLlib calls this for any seed. Our updates are deterministic without it on a CPU, and it
        # imports torch's compiler, which costs each trial's process 2 s and 70 MB.
        with patch("torch.use_deterministic_algorithms"):
            self.algo: OffPolicyAlgorithm = _configure(trial).build_algo()
        self.loop = loop = self.algo.loop
        if initial := trial.initial_model():
            loop.warm_start(initial[1])
        evaluator_class = resolve_name(find_algorithm(trial.algorithm).evaluator)
        self.evaluator: LoopEvaluator = evaluator_class(trial, loop)
        every = trial.evaluation.interval(loop.params.schedule_steps)
        loop.evaluation = PeriodicEvaluation(every, self.evaluator.evaluate)

    def step(self, budget: Budget) -> Metrics:
        self.algo.budget = budget
        self.algo.train()
        self._check_stop_is_reachable()
        return self.algo.iteration_metrics

    def _check_stop_is_reachable(self) -> None:
        """Raise if only `stop.updates` is set, and updates cannot begin for lack of a reward."""
        stop, status = self.trial.stop, self.loop.status
        if status.updates or not stop.updates or stop != Stop(updates=stop.updates):
            return
        if status.env_steps > MAX_DELAY * self.loop.params.env_steps_for(stop.updates):
            raise EnvError(
                f"no update was made in {status.env_steps:,} env steps, since no reward but 0 was "
                "seen. Set params.exploration to curiosity, or add stop.env_steps."
            )

    def finish(self) -> Outcome:
        outcome = self.evaluator.finish()
        outcome.notes += device_notes(self.trial.resources, self.loop.status.device)
        return outcome

    def state(self) -> State:
        return self.loop.state() | self.evaluator.state()

    def restore(self, state: State) -> None:
        self.loop.restore(state)
        self.evaluator.restore(state)

    def close(self) -> None:
        try:  # `stop` closes the envs too, but would only log their errors.
            self.algo.runners.call_each(lambda runner: runner.env.close())
        finally:
            self.algo.stop()
        self.evaluator.close()


def _has_usable_gpu(resources: Resources) -> bool:
    """Return whether torch finds the reserved GPUs. RLlib would fail where it does not."""
    if not (resources.gpus and resources.learners):
        return training_device(resources) == "cuda"
    probe = ray.remote(num_cpus=0, num_gpus=resources.gpus_per_learner)(torch.cuda.is_available)
    return bool(ray.get(probe.remote()))


def _configure(trial: Trial) -> OffPolicyConfig:
    resources, (_, config_class) = trial.resources, rllib_classes(trial.algorithm)
    config = (
        config_class()
        .environment(SpecEnv, env_config=trial.env_spec.model_dump())
        .training(**trial.params)
        .debugging(seed=trial.seed, log_sys_usage=False)
        .resources(num_cpus_for_main_process=resources.cpus)
        .env_runners(
            num_env_runners=resources.env_runners, num_cpus_per_env_runner=resources.cpus_per_actor
        )
        .learners(
            num_learners=resources.learners,
            num_cpus_per_learner=resources.cpus_per_actor,
            num_gpus_per_learner=resources.gpus_per_learner if _has_usable_gpu(resources) else 0,
        )
    )
    config.demos, config.watchdog_limits = trial.demos, active_limits()
    return config
