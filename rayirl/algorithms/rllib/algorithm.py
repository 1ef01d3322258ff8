"""The RLlib Algorithm that runs the off-policy loop on its env runners and learners."""

import traceback
import warnings
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from ray.exceptions import RayActorError
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils import metrics as keys

from rayirl.agents.collector import Rollout
from rayirl.agents.learner import Learner
from rayirl.agents.loop import OffPolicyLoop, Result
from rayirl.agents.model import ReturnModel
from rayirl.algorithms.rllib.config import OffPolicyConfig
from rayirl.algorithms.rllib.envs import as_specified
from rayirl.algorithms.rllib.ignored import notes_on_ignored
from rayirl.algorithms.rllib.runner import CollectingEnvRunner
from rayirl.core.catalogue import find_algorithm
from rayirl.core.training import Budget, Metrics
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays, State
from rayirl.nn.weights import load_weights

SAMPLING = "sampling"


class OffPolicyAlgorithm(Algorithm):
    """Each call of `train` runs one iteration of `loop`."""

    config_class: ClassVar[type[OffPolicyConfig]]
    config: Any
    learner_group: Any
    budget = Budget()
    """`train` takes no arguments, so a trial sets this before each call."""
    iteration_metrics: Metrics
    """The loop's metrics of the last iteration, under rayirl's names."""

    @classmethod
    def get_default_config(cls) -> OffPolicyConfig:
        return cls.config_class()

    def setup(self, config: Any) -> None:
        torch.set_num_threads(max(1, int(self.config.num_cpus_for_main_process)))
        for note in notes_on_ignored(self.config):
            warnings.warn(note, stacklevel=1)
        super().setup(config)
        _ = self.loop

    @cached_property
    def loop(self) -> OffPolicyLoop:
        """It is built on first use, since a callback may restore a checkpoint during `setup`."""
        module = self.get_module()
        params = self.config.params.with_defaults_for(module.action_space)
        self.runners = RunnerGroup(self)
        factory = params.learner_factory(self.config.demos, self.runners.call_env)
        self._call_rllib_learners(lambda each: each.start(factory))
        spaces = module.encoding, module.actions
        loop = OffPolicyLoop(self.runners, self._call_learner, params, *spaces)
        if not (self.config.num_env_runners or self.config.num_learners):  # They share a process.
            self.runners.local.collector.act_on(self._call_learner(_device_of))
        return loop

    def training_step(self) -> None:
        start = self.loop.status.env_steps
        self.iteration_metrics = self.loop.run_iteration(self.budget)
        self._log_as_rllib_does(self.loop.status.env_steps - start)
        self._sync_local_module()

    def get_model(self) -> ReturnModel:
        """Return a copy of the network that needs no Ray. `save` writes it for `rayirl.load`."""
        has_id = isinstance(self.config.env, str) and not self.config.env_config
        return self.loop.model(env=EnvSpec(id=self.config.env) if has_id else None)

    def _call_rllib_learners(self, function: Callable[[Any], Result]) -> Result:
        """Call `function` on every RLlib Learner, and return the first one's result."""
        results = list(self.learner_group.foreach_learner(function))
        for result in results:
            if not result.ok:
                raise result.get()
        return results[0].get()

    def _call_learner(self, function: Callable[[Learner], Result]) -> Result:
        return self._call_rllib_learners(lambda each: function(each.learner))

    def _sync_local_module(self) -> None:
        """Update the copy of the network that RLlib evaluates, and that `get_module` returns."""
        if self.env_runner:
            load_weights(self.env_runner.module.network, self.loop.status.weights)

    def _log_as_rllib_does(self, env_steps: int) -> None:
        loop, status, sampling = self.loop, self.loop.status, keys.ENV_RUNNER_RESULTS
        log = self.metrics.log_value
        log((sampling, keys.NUM_ENV_STEPS_SAMPLED_LIFETIME), env_steps, reduce="lifetime_sum")
        log((sampling, keys.NUM_EPISODES), loop.episodes_in_iteration, reduce="sum")
        returns, lengths = np.array(loop.recent_episodes or [(np.nan, np.nan)]).T
        episodes = {
            f"episode_{name}_{statistic.__name__}": float(statistic(values))
            for name, values in {"return": returns, "len": lengths}.items()
            for statistic in (np.mean, np.min, np.max)
        }
        self.metrics.log_dict(episodes | {"epsilon": status.epsilon}, key=sampling, reduce="item")
        learning = {
            "total_loss": self.iteration_metrics["train/loss"],
            "lr": loop.params.learning_rate(status.env_steps),
            "num_updates_lifetime": status.updates,
        }
        key = (keys.LEARNER_RESULTS, DEFAULT_MODULE_ID)
        self.metrics.log_dict(learning | status.diagnostics, key=key, reduce="item")

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> Any:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component(SAMPLING, components, not_components):
            state[SAMPLING] = self.loop.sampling_state()
        return state

    def set_state(self, state: Any) -> None:
        loop = self.loop
        super().set_state(state)
        if SAMPLING in state:
            loop.restore_sampling(state[SAMPLING])
        loop.status = self._call_learner(Learner.status)

    def restore_from_path(self, path: Any, *args: Any, **kwargs: Any) -> None:
        loop = self.loop
        super().restore_from_path(path, *args, **kwargs)
        loop.status = self._call_learner(Learner.status)


class RunnerGroup:
    """An algorithm's env runners, as the loop's source of transitions."""

    def __init__(self, algorithm: Any) -> None:
        self.local, self.group = algorithm.env_runner, algorithm.env_runner_group
        self.remote_count: int = algorithm.config.num_env_runners

    def collect(self, steps: int, weights: Arrays, epsilon: float) -> Rollout:
        shares = [len(each) for each in np.array_split(np.arange(steps), self.remote_count or 1)]

        def collect(runner: CollectingEnvRunner) -> Rollout | None:
            share = shares[runner.position]
            return runner.collect(share, weights, epsilon) if share else None

        return Rollout.join([each for each in self.call_each(collect) if each])

    def call_env(self, function: Callable[[Any], Result]) -> Result:
        return self.call_each(lambda runner: function(as_specified(runner.collector.envs[0])))[0]

    def call_each(self, function: Callable[[CollectingEnvRunner], Any]) -> list[Any]:
        if not self.remote_count:
            return [function(self.local)]
        guarded = partial(_result_or_error, function)
        results = self.group.foreach_env_runner(guarded, local_env_runner=False)
        if len(results) < self.remote_count:
            raise RayActorError(error_msg="An env runner's process died.")
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def state(self) -> State:
        return {"collectors": self.call_each(lambda runner: runner.collector.state())}

    def restore(self, state: State) -> None:
        def restore(runner: CollectingEnvRunner) -> None:
            if runner.position < len(state["collectors"]):
                runner.collector.restore(state["collectors"][runner.position])

        self.call_each(restore)


def _device_of(learner: Learner) -> str:
    return str(learner.network.device)


def _result_or_error(
    function: Callable[[CollectingEnvRunner], Any], runner: CollectingEnvRunner
) -> Any:
    """Return any error, since RLlib would end a remote runner that raises, and lose the cause."""
    try:
        return function(runner)
    except Exception as error:
        error.add_note(f"On env runner {runner.worker_index}:\n{traceback.format_exc()}")
        return error


@cache
def rllib_classes(algorithm: str) -> tuple[type[OffPolicyAlgorithm], type[OffPolicyConfig]]:
    """Return an algorithm's RLlib classes, which pickle finds by name in `rayirl.algorithms`."""
    spec, module = find_algorithm(algorithm), {"__module__": "rayirl.algorithms"}
    name = spec.rllib_name
    config = type(f"{name}Config", (OffPolicyConfig,), module | {"algorithm": algorithm})
    return type(name, (OffPolicyAlgorithm,), module | {"config_class": config}), config
