"""An env with the spaces that RLlib's default models take, and the runner that steps it."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rayirl.baselines.rllib_policy import input_layer
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.envs.watchdog import watch_process
from rayirl.utils.preemption import exit_on_sigterm


class FlatEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives observations as flat vectors, and takes flat actions that count from 0.

    It drops `info`, which RLlib does not use, and whose values a vector env may fail to stack.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(EnvSpec.parse(config["spec"]).make())
        self.encoding = Encoding.of(self.env.observation_space)
        self.actions = actions = Actions.of(self.env.action_space)
        self.input_layer = input_layer(self.encoding)
        self.sizes = actions.sizes if config["factorises"] else ()
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.encoding.features,))
        if self.sizes:
            self.action_space = spaces.MultiDiscrete(list(self.sizes))
        elif actions.count:
            self.action_space = spaces.Discrete(actions.count)
        else:
            self.action_space = spaces.Box(*actions.limits)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.observation(self.env.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, _ = self.env.step(self.action(action))
        return self.observation(obs), reward, terminated, truncated, {}

    def observation(self, obs: Any) -> np.ndarray:
        return self.input_layer(torch.from_numpy(self.encoding.encode([obs]))).numpy()[0]

    def action(self, action: Any) -> Any:
        if self.sizes:
            action = np.ravel_multi_index(tuple(action), self.sizes)
        elif not self.actions.count:
            action = np.clip(action, *self.actions.limits)
        return self.actions.for_env(np.reshape(action, (1, -1)))[0]


class FlatEnvRunner(SingleAgentEnvRunner):
    """RLlib's runner, with a watchdog, seeds of its own, and the env's errors as they are."""

    def make_env(self) -> None:
        if self.worker_index:
            exit_on_sigterm()
            watch_process(self.config.env_config["watchdog_limits"])
        # RLlib's seed + index would give env 1 of one runner the episodes of env 0 of the next.
        self._seed = self.config.seed + self.config.num_envs_per_env_runner * self.worker_index
        super().make_env()

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run a remote call. On an error RLlib would end the process, and lose the cause."""
        return func(self, *args, **kwargs)

    def _try_env_step(self, actions: Any) -> Any:
        try:
            return super()._try_env_step(actions)
        except RuntimeError as error:  # RLlib's has no message.
            raise error.__cause__ or error from None
