"""An RLlib EnvRunner around a `Collector`. It returns arrays, which cost less than episodes."""

from copy import copy
from typing import Any

import numpy as np
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rayirl.agents.collector import Collector, Rollout
from rayirl.algorithms.rllib.envs import EnvCreator, SpecEnv
from rayirl.envs.watchdog import watch_process
from rayirl.io.storage import Arrays
from rayirl.utils.preemption import exit_on_sigterm


class CollectingEnvRunner(SingleAgentEnvRunner):
    """`collect` feeds training and skips connectors; the inherited `sample` serves evaluation."""

    config: Any

    def make_env(self) -> None:
        config = self.config
        if self.worker_index:
            exit_on_sigterm()
            watch_process(config.watchdog_limits)
        if config.env and config.env is not SpecEnv:
            self.config = copy(config)
            vars(self.config)["env"] = EnvCreator(config.env)  # A frozen config refuses setattr.
        try:
            super().make_env()
        finally:
            self.config = config
        params = config.params.with_defaults_for(self.env.single_action_space)
        params.check_spaces(self.env.single_observation_space, self.env.single_action_space)
        # RLlib's own seed + index would give runner 2 of seed 0 the stream of runner 1 of seed 1.
        seed = np.random.SeedSequence(self.config.seed, spawn_key=(self.worker_index or 0,))
        self.collector = Collector(self.env.unwrapped.envs, params, seed)

    @property
    def position(self) -> int:
        """Its index among the collecting runners: the remote ones, or else the local one."""
        return max(self.worker_index - 1, 0)

    def collect(self, steps: int, weights: Arrays, epsilon: float) -> Rollout:
        self._needs_initial_reset = True  # We step RLlib's envs, so `sample` must reset them.
        if self.collector.network.device.type == "cpu":
            self.collector.network = self.module.network  # So that RLlib sees the weights too.
        return self.collector.collect(steps, weights, epsilon)

    def sample(self, **options: Any) -> Any:
        self.collector.abandon_episodes()
        return super().sample(**options)
