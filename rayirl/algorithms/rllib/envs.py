"""Copies of an env that was given to RLlib directly, prepared as an `EnvSpec` prepares its own."""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
from ray.tune.registry import ENV_CREATOR, _global_registry

from rayirl.envs import normalizers
from rayirl.envs.checks import check_copies
from rayirl.envs.conforming import Conforming, closing, copied
from rayirl.envs.spec import EnvSpec
from rayirl.envs.wrapping import layers

Env = gymnasium.Env[Any, Any]


class SpecEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """RLlib takes an env as a class and a config, and sends both to its runners."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(EnvSpec.parse(dict(config)).make())


def as_specified(env: Env) -> Env:
    """Return the env inside any `SpecEnv`, which would hide its transition table."""
    return next((layer.env for layer in layers(env) if isinstance(layer, SpecEnv)), env)


class EnvCreator:
    """Makes copies of `AlgorithmConfig.env`. RLlib itself would give them all one `env_config`."""

    def __init__(self, env: str | Callable[[Any], Env]) -> None:
        self.env = env
        self.statistics: list[normalizers.Moments] | None = None

    def __call__(self, context: dict[str, Any]) -> Env:
        if self.statistics is None:
            with closing(self._as_given(context)) as env:
                notes = normalizers.notes_on(env)
                self.statistics = normalizers.measure(env)
            for note in notes + check_copies(lambda: self(context)):
                warnings.warn(note, stacklevel=2)
        return Conforming(normalizers.frozen(self._as_given(context), self.statistics))

    def _as_given(self, context: dict[str, Any]) -> Env:
        if callable(self.env):
            return self.env(copied(context))
        if _global_registry.contains(ENV_CREATOR, self.env):
            return _global_registry.get(ENV_CREATOR, self.env)(copied(context))
        return gymnasium.make(self.env, **copied(context))
