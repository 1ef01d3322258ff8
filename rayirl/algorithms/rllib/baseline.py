"""A trial of one of RLlib's own algorithms."""

from dataclasses import fields
from pkgutil import resolve_name
from typing import Any, cast
from unittest.mock import patch

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from rayirl.algorithms.baseline import BaselineTraining
from rayirl.algorithms.rllib.flat_env import FlatEnv, FlatEnvRunner
from rayirl.baselines.rllib_params import ReplayParams, RLlibParams
from rayirl.baselines.rllib_policy import RLlibNetwork, RLlibPolicy
from rayirl.core.catalogue import find_algorithm
from rayirl.core.training import Outcome
from rayirl.core.trial import Trial
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.watchdog import active_limits
from rayirl.io.storage import State
from rayirl.nn.devices import seeded
from rayirl.nn.weights import weights_of

MODEL_SETTINGS = {field.name for field in fields(DefaultModelConfig)}
RUNNER_SETTINGS = {"num_envs_per_env_runner", "rollout_fragment_length"}
COEFFICIENTS = ("curr_kl_coeffs_per_module", "curr_log_alpha")
"""The learners' adaptive coefficients, PPO's and SAC's, which RLlib's own state leaves out."""
UNTRAINED = (
    "The model is untrained: the trial ended within "
    "params.num_steps_sampled_before_learning_starts. Raise the stop."
)
FLAT_IMAGES = "RLlib was given the images as flat vectors, with no convolutions."


class RLlibBaselineTraining(BaselineTraining):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        torch.set_num_threads(max(1, int(trial.resources.cpus)))
        self.params = cast(RLlibParams, find_algorithm(trial.algorithm).params.parse(trial.params))
        self.lost_on_resume = "Its episodes began anew."
        if isinstance(self.params, ReplayParams):
            self.lost_on_resume = "Its replay buffer began empty, and was warmed up again."
        env = self.evaluator.envs[0]
        self.spaces = Encoding.of(env.observation_space), Actions.of(env.action_space)
        self._build(self.training_seed())

    def _build(self, seed: int) -> None:
        config = _configure(self.trial, self.params, self.env_steps).debugging(seed=seed)
        with patch("torch.use_deterministic_algorithms"):  # As in `RLlibTraining`.
            self.algo = config.build_algo()
        self.learner = self.algo.learner_group._learner
        self.module = self.learner.module[DEFAULT_MODULE_ID]

    def train(self, env_steps: int) -> int:
        start = self._sampled()
        # A frozen config refuses setattr.
        vars(self.algo.config)["min_sample_timesteps_per_iteration"] = env_steps
        self.algo.train()
        if not all(each.isfinite().all() for each in self.module.parameters()):
            raise FloatingPointError("the weights are not finite. Lower the learning rate.")
        return self._sampled() - start

    def _sampled(self) -> int:
        key = ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
        return int(self.algo.metrics.peek(key, default=0))

    def model(self) -> RLlibPolicy:
        with seeded(0):  # So that evaluating leaves RLlib's random stream as it is.
            network = RLlibNetwork(self.params, *self.spaces)
        parts = dict(self.module.named_modules())
        network.copy_from([parts[name] for name in self.params.policy_modules if name in parts])
        return RLlibPolicy(self.params, network, self.trial.env_spec.with_own_reward())

    def finish(self) -> Outcome:
        outcome = super().finish()
        if not any(optimizer.state for optimizer in self._optimizers().values()):
            outcome.notes.append(UNTRAINED)
        if self.spaces[0].images:
            outcome.notes.append(FLAT_IMAGES)
        return outcome

    def agent_state(self) -> State:
        moments = {
            name: {str(index): _arrays(each) for index, each in adam.state_dict()["state"].items()}
            for name, adam in self._optimizers().items()
        }
        coefficients = _arrays(self._coefficients())
        return {
            "weights": weights_of(self.module),
            "moments": moments,
            "coefficients": coefficients,
        }

    def restart(self, seed: int, state: State) -> None:
        self.algo.stop()
        self._build(seed)
        self.module.load_state_dict(_tensors(state["weights"]))
        for name, adam in self._optimizers().items():
            moments = {int(index): _tensors(each) for index, each in state["moments"][name].items()}
            adam.load_state_dict(adam.state_dict() | {"state": moments})
        for name, coefficient in self._coefficients().items():
            coefficient.data = torch.tensor(state["coefficients"][name])
        # `sync_weights` would skip a remote runner that is yet to receive the initial weights.
        weights = self.module.get_state(inference_only=True)
        self.algo.env_runner_group.foreach_env_runner(lambda each: each.module.set_state(weights))

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return dict(self.learner.get_optimizers_for_module(DEFAULT_MODULE_ID))

    def _coefficients(self) -> dict[str, torch.Tensor]:
        own = vars(self.learner)
        return {name: own[name][DEFAULT_MODULE_ID] for name in COEFFICIENTS if name in own}

    def close(self) -> None:
        self.algo.stop()
        super().close()


def _arrays(tensors: dict[str, torch.Tensor]) -> State:
    return {name: each.detach().numpy().copy() for name, each in tensors.items()}


def _tensors(arrays: State) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(each) for name, each in arrays.items()}


def _configure(trial: Trial, params: RLlibParams, env_steps: int) -> Any:
    """Return the `AlgorithmConfig` of a trial that has taken `env_steps` so far."""
    settings, resources = params.settings_after(env_steps), trial.resources
    model = {name: settings.pop(name) for name in MODEL_SETTINGS & settings.keys()}
    model = {name: list(each) if isinstance(each, tuple) else each for name, each in model.items()}
    runners = {name: settings.pop(name) for name in RUNNER_SETTINGS & settings.keys()}
    env_config = {"spec": trial.env_spec.model_dump(), "factorises": params.factorises}
    return (
        resolve_name(params.config_class)()
        .environment(FlatEnv, env_config=env_config | {"watchdog_limits": active_limits()})
        .training(**settings)
        .rl_module(model_config=model)
        .env_runners(
            env_runner_cls=FlatEnvRunner,
            num_env_runners=resources.env_runners,
            num_cpus_per_env_runner=resources.cpus_per_actor,
            sample_timeout_s=None,  # RLlib would drop a slow runner's steps, uncounted.
            **runners,
        )
        .resources(num_cpus_for_main_process=resources.cpus)
        .fault_tolerance(restart_failed_env_runners=False)
        .reporting(min_time_s_per_iteration=None)
        .debugging(log_sys_usage=False)
    )
