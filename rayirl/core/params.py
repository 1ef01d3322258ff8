"""The base of every algorithm's params."""

from typing import Any, ClassVar

import gymnasium

from rayirl.core.inputs import TrainingData
from rayirl.core.stop import Stop
from rayirl.envs.spec import EnvSpec
from rayirl.utils.settings import Settings

Env = gymnasium.Env[Any, Any]


class AlgorithmParams(Settings):
    """An experiment's `params`, with the checks that the service makes before it starts a trial."""

    algorithm: ClassVar[str]
    file_params: ClassVar[frozenset[str]] = frozenset()
    """The params that name files. A configuration's id depends on the files' contents instead."""
    network_params: ClassVar[frozenset[str]] = frozenset()
    """The params that a warm start must share with its model. Without any, it has no warm start."""
    fixed_offline: ClassVar[dict[str, Any]] = {}
    """The params that have no effect with a dataset, each with the value that it then takes."""

    @classmethod
    def defaults_for_dataset(cls, env: Env) -> dict[str, Any]:
        """Return the defaults for training on a dataset with the spaces of `env`."""
        return {}

    def check_dataset(self, dataset: TrainingData, metric: str) -> None:
        """Raise an InputError if the trial cannot train on it, and be ranked by `metric`."""

    def check_tasks(self) -> None:
        """Raise an InputError if the trial cannot learn from several `tasks`."""

    @classmethod
    def defaults_for_env(cls, env: Env) -> dict[str, Any]:
        """Return the defaults that depend on the env."""
        return {}

    def defaults_from_code(self, env_spec: EnvSpec) -> dict[str, Any]:
        """Return the defaults that are needed only where a param names the user's own class."""
        return {}

    def defaults_for_stop(self, stop: Stop) -> dict[str, Any]:
        """Return the defaults that depend on the trial's stop, such as the length of a schedule."""
        return {}

    def check_spaces(self, observations: Any, actions: Any) -> None:
        """Raise an InputError if the algorithm cannot learn in an env with these spaces."""

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        """Raise an InputError if the trial cannot run. One with no key is blamed on the env."""
        self.check_spaces(env.observation_space, env.action_space)

    def check_data(self, data: TrainingData, env: Env | None, metric: str) -> None:
        """Raise an InputError if the trial cannot train on `data`, and be ranked by `metric`."""

    def why_not_logged(self, metric: str, env: Env | None) -> str | None:
        """Return the reason why a trial in `env` would not log one of the algorithm's scores."""
        return None

    def replay_bytes(self, env: Env) -> int:
        """Estimate the size of the full replay buffer."""
        return 0

    def names_modules(self) -> bool:
        """Return whether a param names the user's own code."""
        return bool(self.user_class())

    def user_class(self) -> str | None:
        """Return the `module:Class` of the user's that a model with these params must import."""
        return None

    def can_start_from(self, source: "AlgorithmParams") -> bool:
        """Return whether a model of `source` has the kind of network that this algorithm trains."""
        return source.algorithm == self.algorithm
