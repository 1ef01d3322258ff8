"""The params of a plug-in, which are its constructor's keyword arguments."""

import json
import math
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from rayirl.baselines.params import (
    DEFAULT_GAMMA,
    DEFAULT_SCHEDULE_STEPS,
    BaselineParams,
    schedule_for,
)
from rayirl.baselines.plug_in import PlugIn
from rayirl.baselines.protocol import KEY, check_class, check_params, params_of
from rayirl.core.params import Env
from rayirl.core.stop import Stop
from rayirl.envs.learnt_reward import Relabelled
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError


class PlugInParams(BaselineParams):
    """Any keys. Only the methods that are given an `EnvSpec` import the user's class."""

    model_config = ConfigDict(extra="allow")

    @property
    def discount(self) -> float:
        return self.model_dump().get("gamma", DEFAULT_GAMMA)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        for key, value in self:
            try:
                json.dumps(value, allow_nan=False)
            except (TypeError, ValueError):
                message = "give finite numbers, text, lists or mappings, which can be recorded."
                raise InputError(message, (key,)) from None
        if not (type(gamma := self.discount) in (int, float) and 0 <= gamma <= 1):
            raise InputError(f"should be a number from 0 to 1; got {gamma!r}.", ("gamma",))
        return self

    def user_class(self) -> str:
        return self.algorithm

    def defaults_from_code(self, env_spec: EnvSpec) -> dict[str, Any]:
        """Return the constructor's defaults that JSON stores unchanged."""
        cls = env_spec.find(self.algorithm, KEY)
        check_class(cls, self.algorithm, env_spec.action_mask)
        named = params_of(cls)
        defaults = {"schedule_steps": DEFAULT_SCHEDULE_STEPS} if "schedule_steps" in named else {}
        return defaults | {key: value for key, value in named.items() if _is_plain(value)}

    def defaults_for_stop(self, stop: Stop) -> dict[str, Any]:
        return schedule_for(stop) if "schedule_steps" in self.model_dump() else {}

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        cls = env_spec.find(self.algorithm, KEY)
        if isinstance(env, Relabelled) and "gamma" not in params_of(cls):
            message = (
                f"a learnt reward depends on the discount. Give {self.algorithm} a param gamma."
            )
            raise InputError(message, ("reward_from",))
        check_params(cls, self.algorithm, self.model_dump())
        self.build(env_spec, seed=0).close()

    def build(self, env_spec: EnvSpec, seed: int) -> PlugIn:
        return PlugIn(env_spec.find(self.algorithm, KEY), env_spec, seed, self.model_dump())


def _is_plain(value: Any) -> bool:
    return type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
