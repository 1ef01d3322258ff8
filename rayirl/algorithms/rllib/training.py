"""The RLlib algorithm of a trial: built from the trial, stepped, and kept in its checkpoints."""

import math
import time
from abc import ABC, abstractmethod
from typing import Any
from unittest.mock import patch

import ray
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils import metrics as keys

from rayirl import algorithms
from rayirl.algorithms.rllib.envs import SpecEnv
from rayirl.core.trial import Metrics, Resources, Trial
from rayirl.envs.watchdog import active_limits
from rayirl.io.storage import Arrays, State


class RLlibTraining(ABC):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        config = _configure(trial)
        config.watchdog_limits = active_limits()
        # RLlib calls this for any seed. Our updates are deterministic without it, and it imports
        # torch's compiler, which costs each trial's process 2 s and 70 MB.
        with patch("torch.use_deterministic_algorithms"):
            self.algo = config.build_algo()
        self.algo.last_step = trial.stop.env_steps or math.inf
        self.every = trial.evaluation.interval(self.algo.params.schedule_steps)

    @property
    def env_steps(self) -> int:
        return int(self.algo.status["env_steps"])

    def step(self, seconds_left: float) -> Metrics:
        before = self.env_steps
        self.algo.deadline = time.monotonic() + seconds_left
        result = self.algo.train()
        sampling = result[keys.ENV_RUNNER_RESULTS]
        metrics = {
            "env_steps": self.env_steps,
            "updates": self.algo.status["updates"],
            "train/return_mean": sampling[keys.EPISODE_RETURN_MEAN],
            "train/loss": result[keys.LEARNER_RESULTS][DEFAULT_MODULE_ID]["total_loss"],
            "train/epsilon": sampling["epsilon"],
        }
        metrics |= {f"train/{name}": x for name, x in self.algo.status["diagnostics"].items()}
        due = self.env_steps // self.every > before // self.every
        return metrics | (self.look() if due else {})

    @abstractmethod
    def look(self) -> Metrics:
        """An evaluation on the way."""

    def model(self, weights: Arrays | None = None) -> Any:
        return self.algo.get_model(weights, self.trial.env_spec.with_own_reward())

    def notes(self) -> list[str]:
        notes = list(self.algo.notes())
        if self.trial.resources.gpus and self.algo.status["device"] == "cpu":
            notes.append("A GPU was reserved, but torch finds none there: it trained on the CPU.")
        return notes

    def state(self) -> State:
        return dict(self.algo.plain_state())

    def restore(self, state: State) -> None:
        self.algo.restore_plain_state(state)

    def close(self) -> None:
        try:
            self.algo.close_envs()
        finally:
            self.algo.stop()


def _gpus_are_real(resources: Resources) -> bool:
    """A node may offer GPUs that its torch cannot use, and RLlib would fail on those."""
    if not (resources.gpus and resources.learners):
        return bool(resources.gpus) and torch.cuda.is_available()
    ask = ray.remote(num_cpus=0, num_gpus=resources.gpus_per_learner)(torch.cuda.is_available)
    return bool(ray.get(ask.remote()))


def _config_class(algorithm: str) -> Any:
    """FlowDQNConfig for flow_dqn, with no other family of methods imported."""
    spelt = {name.lower(): name for name in algorithms.__all__}
    return getattr(algorithms, spelt[f"{algorithm.replace('_', '')}config"])


def _configure(trial: Trial) -> Any:
    resources = trial.resources
    return (
        _config_class(trial.algorithm)()
        .environment(SpecEnv, env_config=trial.env_spec.model_dump())
        .training(**trial.params, **({"demos": trial.demos} if trial.demos else {}))
        .debugging(seed=trial.seed, log_sys_usage=False)
        .resources(num_cpus_for_main_process=resources.cpus)
        .env_runners(
            num_env_runners=resources.env_runners, num_cpus_per_env_runner=resources.cpus_per_actor
        )
        .learners(
            num_learners=resources.learners,
            num_cpus_per_learner=resources.cpus_per_actor,
            num_gpus_per_learner=resources.gpus_per_learner * _gpus_are_real(resources),
        )
    )
