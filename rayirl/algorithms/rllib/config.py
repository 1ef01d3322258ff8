"""The AlgorithmConfig of the algorithms on the off-policy loop."""

import inspect
from copy import copy
from pkgutil import resolve_name
from typing import Any, ClassVar, Self, cast

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rayirl.agents.base_params import OffPolicyParams
from rayirl.algorithms.rllib.envs import SpecEnv
from rayirl.algorithms.rllib.learner import RLlibLearner
from rayirl.algorithms.rllib.module import QModule
from rayirl.algorithms.rllib.runner import CollectingEnvRunner
from rayirl.core.catalogue import find_algorithm
from rayirl.errors import InputError, suggest


class OffPolicyConfig(AlgorithmConfig):
    """Params are plain attributes, checked when built, so they can hold Tune search spaces."""

    algorithm: ClassVar[str]

    def __init__(self, algo_class: type | None = None) -> None:
        name = find_algorithm(self.algorithm).rllib_name
        super().__init__(algo_class=algo_class or resolve_name(f"rayirl.algorithms:{name}"))
        self.demos: Any = None
        self._given_params: tuple[str, ...] = ()
        for name, field in self.params_class.model_fields.items():
            setattr(self, name, field.default)
        self.env_runner_cls = CollectingEnvRunner
        self.watchdog_limits = None  # A trial sets them, for its remote env runners.
        # A restarted runner would hide its env's error and change the result of a seed.
        self.restart_failed_env_runners = False
        # Weights travel with each request for samples, and there are no connector states.
        self._dont_auto_sync_env_runner_states = True

    @property
    def params_class(self) -> type[OffPolicyParams]:
        return cast(type[OffPolicyParams], find_algorithm(self.algorithm).params)

    def training(self, **settings: Any) -> Self:
        """Set the algorithm's params by name, and any `demos` as in an experiment file."""
        if (
            find_algorithm(self.algorithm).data
            and (demos := settings.pop("demos", None)) is not None
        ):
            self.demos = demos
        own = self.params_class.model_fields
        inherited = inspect.signature(AlgorithmConfig.training).parameters
        for name in list(settings):
            if name in own:
                setattr(self, name, settings.pop(name))
                self._given_params = (*self._given_params, name)
            elif name not in inherited:
                raise InputError(f"unknown setting. {suggest(name, own)}", (name,))
        return super().training(**settings)

    def update_from_dict(self, config_dict: Any) -> Self:
        """Set params of ours that start with `evaluation_`, which RLlib would take for its own."""
        settings = dict(config_dict.items())
        for name in settings.keys() & self.params_class.model_fields.keys():
            if name.startswith("evaluation_"):
                setattr(self, name, settings.pop(name))
        super().update_from_dict(settings)
        return self

    @property
    def params(self) -> OffPolicyParams:
        """The params, checked. Those left at their defaults may change with the action space."""
        values = {
            name: getattr(self, name)
            for name, field in self.params_class.model_fields.items()
            if name in self._given_params or getattr(self, name) != field.default
        }
        if per_learner := self._train_batch_size_per_learner:
            values["batch_size"] = per_learner * max(self.num_learners, 1)
        return self.params_class.parse(values)

    def validate(self) -> None:
        if find_algorithm(self.algorithm).data and self.demos is None:
            raise InputError("give demonstrations, with .training(demos=PATH).", ("demos",))
        _ = self.params
        defaults = type(self)()
        if self.train_batch_size != defaults.train_batch_size:
            raise InputError("this algorithm calls it batch_size.", ("train_batch_size",))
        # RLlib takes any key of a config dict in silence, so a misspelt param would be ignored.
        for name in sorted(vars(self).keys() - vars(defaults).keys() - {"class"}):
            if hint := suggest(name, self.params_class.model_fields, most=0):
                raise InputError(f"unknown setting. {hint}", (name,))
        if str(self.gym_env_vectorize_mode).lower() not in ("sync", "vectorizemode.sync"):
            raise InputError(
                "must be 'sync'; add env runners instead.", ("gym_env_vectorize_mode",)
            )
        super().validate()

    def build_env_to_module_connector(self, *arguments: Any, **options: Any) -> Any:
        config = self._without_connectors()
        return AlgorithmConfig.build_env_to_module_connector(config, *arguments, **options)

    def build_module_to_env_connector(self, *arguments: Any, **options: Any) -> Any:
        config = self._without_connectors()
        return AlgorithmConfig.build_module_to_env_connector(config, *arguments, **options)

    def _without_connectors(self) -> Self:
        """Return a copy without the connectors that training does not use either."""
        config = copy(self)
        for name in ("_env_to_module_connector", "_module_to_env_connector"):
            object.__setattr__(config, name, None)  # A frozen config refuses setattr.
        # The module gives the env's own actions, which RLlib would take to be within [-1, 1].
        object.__setattr__(config, "normalize_actions", False)
        return config

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=QModule)

    def get_default_learner_class(self) -> type[RLlibLearner]:
        return RLlibLearner

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        env_spec = dict(self.env_config) if self.env is SpecEnv else None
        return super()._model_config_auto_includes | {"params": self.params, "env_spec": env_spec}
