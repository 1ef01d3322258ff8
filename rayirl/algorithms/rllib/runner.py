"""An EnvRunner that returns columns in place of episode objects."""

from copy import copy
from typing import Any

import numpy as np
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rayirl.agents.collector import Collector
from rayirl.algorithms.rllib.envs import EnvCreator, SpecEnv
from rayirl.envs.watchdog import watch_process
from rayirl.io.storage import Arrays
from rayirl.nn.weights import load_weights


class ColumnRunner(SingleAgentEnvRunner):
    """`collect` feeds training and skips connectors; the inherited `sample` serves evaluation."""

    config: Any

    def make_env(self) -> None:
        config = self.config
        if self.worker_index:
            watch_process(config.watchdog_limits)
        if config.env and config.env is not SpecEnv:
            self.config = copy(config)
            vars(self.config)["env"] = EnvCreator(config.env)  # A frozen config refuses setattr.
        try:
            super().make_env()
        finally:
            self.config = config
        self.config.params.check_spaces(
            self.env.single_observation_space, self.env.single_action_space
        )
        # RLlib's own seed + index would give runner 2 of seed 0 the stream of runner 1 of seed 1.
        seed = np.random.SeedSequence(self.config.seed, spawn_key=(self.worker_index or 0,))
        self.collector = Collector(self.env.unwrapped.envs, self.config.gamma, seed)
        self.temperature = getattr(self.config.params, "temperature", None)

    def collect(
        self, weights: Arrays, steps: int, epsilon: float
    ) -> tuple[Arrays, list[tuple[float, int]]]:
        load_weights(self.module.network, weights)
        self._needs_initial_reset = True
        return self.collector.collect(steps, self._choose, epsilon)

    def _choose(self, rows: np.ndarray) -> np.ndarray:
        if self.temperature:
            return self.module.network.draw(rows, self.temperature, self.collector.rng)
        return self.module.network.explore(rows)

    def sample(self, **options: Any) -> Any:
        self.collector.abandon_episodes()
        return super().sample(**options)
