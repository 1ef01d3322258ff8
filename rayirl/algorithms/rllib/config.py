"""The AlgorithmConfig of the Q-learning methods."""

import inspect
from copy import copy
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rayirl.agents.params import QParams
from rayirl.algorithms.rllib.learner import QLearner
from rayirl.algorithms.rllib.module import QModule
from rayirl.algorithms.rllib.runner import ColumnRunner
from rayirl.errors import InputError, suggest

ALGORITHMS: dict[type[QParams], type] = {}
"""Not an attribute of each config: Ray cannot export classes that hold each other."""


class QConfig(AlgorithmConfig):
    """Params are plain attributes, checked when built, so they can hold Tune search spaces."""

    params_class: ClassVar[type[QParams]]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ALGORITHMS[self.params_class])
        for name, field in self.params_class.model_fields.items():
            setattr(self, name, field.default)
        self.env_runner_cls = ColumnRunner
        self.watchdog_limits = None  # A trial sets them, for its remote env runners.
        # A restarted runner would hide its env's error and change the result of a seed.
        self.restart_failed_env_runners = False
        # Weights travel with each request for samples, and there are no connector states.
        self._dont_auto_sync_env_runner_states = True

    def training(self, **settings: Any) -> Self:
        own = self.params_class.model_fields
        inherited = inspect.signature(AlgorithmConfig.training).parameters
        for name in list(settings):
            if name in own:
                setattr(self, name, settings.pop(name))
            elif name not in inherited:
                raise InputError(f"unknown setting. {suggest(name, own)}", (name,))
        return super().training(**settings)

    @property
    def params(self) -> QParams:
        values = {name: getattr(self, name) for name in self.params_class.model_fields}
        if per_learner := self._train_batch_size_per_learner:
            values["batch_size"] = per_learner * max(self.num_learners, 1)
        return self.params_class.parse(values)

    def validate(self) -> None:
        _ = self.params
        fresh = type(self)()
        if self.train_batch_size != fresh.train_batch_size:
            raise InputError("this algorithm calls it batch_size.", ("train_batch_size",))
        # RLlib takes any key of a config dict in silence, so a misspelt param would be ignored.
        for name in sorted(vars(self).keys() - vars(fresh).keys() - {"class"}):
            if hint := suggest(name, self.params_class.model_fields, most=0):
                raise InputError(f"unknown setting. {hint}", (name,))
        if (
            str(getattr(self.gym_env_vectorize_mode, "value", self.gym_env_vectorize_mode)).lower()
            != "sync"
        ):
            raise InputError(
                "must be 'sync'; add env runners instead.", ("gym_env_vectorize_mode",)
            )
        super().validate()

    def build_env_to_module_connector(self, *arguments: Any, **options: Any) -> Any:
        return AlgorithmConfig.build_env_to_module_connector(self._plain(), *arguments, **options)

    def build_module_to_env_connector(self, *arguments: Any, **options: Any) -> Any:
        return AlgorithmConfig.build_module_to_env_connector(self._plain(), *arguments, **options)

    def _plain(self) -> Self:
        """A copy without the user's connectors. Training skips them, so evaluation must too."""
        plain = copy(self)
        for name in ("_env_to_module_connector", "_module_to_env_connector"):
            object.__setattr__(plain, name, None)  # A frozen config refuses setattr.
        return plain

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=QModule)

    def get_default_learner_class(self) -> type[QLearner]:
        return QLearner

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return super()._model_config_auto_includes | {"params": self.params}
