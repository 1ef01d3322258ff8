"""The envs in which a plug-in trains. They count its steps, and refuse illegal actions."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NoReturn

import numpy as np
from gymnasium import Wrapper

from rayirl.core.params import Env
from rayirl.envs.actions import Actions
from rayirl.envs.masks import MASK
from rayirl.errors import InputError

OTHER_PROCESS = (
    "make_env works only in the trial's process, where its steps are counted. Step the envs there, "
    "as DummyVecEnv and SyncVectorEnv do."
)


class EnvFactory:
    """A plug-in's `make_env`. `env_steps` counts the steps of all the envs that it has made."""

    def __init__(self, make: Callable[[], Env]) -> None:
        self.make, self.env_steps, self.process = make, 0, os.getpid()
        self._envs = ExitStack()

    def __call__(self) -> Env:
        self.check_process()
        return self._envs.enter_context(CountedEnv(self.make(), self))

    def __reduce__(self) -> NoReturn:
        raise InputError(OTHER_PROCESS)

    def __deepcopy__(self, memo: Any) -> "EnvFactory":
        """Return itself, so that a planner's copy of an env is counted too."""
        return self

    def check_process(self) -> None:
        if os.getpid() != self.process:
            raise InputError(OTHER_PROCESS)

    def close(self) -> None:
        self._envs.close()


class CountedEnv(Wrapper):
    def __init__(self, env: Env, factory: EnvFactory) -> None:
        super().__init__(env)
        self._factory, self._actions = factory, Actions.of(env.action_space)
        self._legal: np.ndarray | None = None
        self._is_closed = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._factory.check_process()
        obs, info = self.env.reset(seed=seed, options=options)
        self._legal = info.get(MASK)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._legal is not None and not self._legal[self._actions.read([action])[0]]:
            raise InputError(
                f"the algorithm took the illegal action {action} in training. Let it choose by "
                "env.action_masks()."
            )
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._legal = info.get(MASK)
        self._factory.env_steps += 1
        return obs, reward, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Return the env's latest mask, as sb3-contrib asks for it."""
        return self.env.get_wrapper_attr("action_masks")()

    def close(self) -> None:
        """Close the env once, though both the plug-in and the trial may ask."""
        if not self._is_closed:
            self._is_closed = True
            self.env.close()
