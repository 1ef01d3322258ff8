"""The keys of an experiment file."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from rayirl.core.catalogue import AlgorithmSpec, find_algorithm
from rayirl.core.resources import Resources
from rayirl.core.stop import Stop
from rayirl.core.trial import Evaluation
from rayirl.errors import InputError, redact, under
from rayirl.service.experiments.runtime import Runtime
from rayirl.utils.settings import Count, Integer, Real, Settings

MAX_TRIALS, MAX_TASKS = 10_000, 100


class Tune(Settings):
    num_samples: Annotated[Count, Field(le=MAX_TRIALS)] = 1
    """The number of random samples of the search space, for each grid point."""
    metric: str | None = None
    """The metric that ranks configurations. By default the algorithm's first score."""
    mode: Literal["max", "min"] | None = None
    """Whether higher or lower is better. By default the metric's own direction."""
    scheduler: Literal["asha"] | None = None
    """Prunes the worse configurations early, judging each by all of its seeds together."""
    grace: Annotated[Real, Field(ge=0.001, lt=1)] = 0.2
    """The fraction of the stop at which `asha` first prunes."""
    reduction: Annotated[Real, Field(ge=1.5, le=100)] = 2
    """At each rung the best 1 / `reduction` continue, and train `reduction` times as long."""
    searcher: Literal["optuna"] | None = None
    """Proposes params from the results so far."""
    max_concurrent: Count | None = None
    """The maximum number of concurrent trials. By default as many as fit."""
    max_failures: Annotated[Integer, Field(ge=0, le=1000)] | None = None
    """Retries of a trial. By default only a lost worker is retried, and an error is final."""
    stall_seconds: Annotated[Real, Field(ge=1, le=10**7)] | None = None
    """A trial fails if one call to its env takes longer. By default 1,800, and 20 once
    stop.seconds has passed."""

    @property
    def adapts(self) -> bool:
        """Whether results so far decide which trials run."""
        return bool(self.scheduler or self.searcher)

    @model_validator(mode="after")
    def _check_rungs_have_scheduler(self) -> Self:
        for key in ("grace", "reduction"):
            if not self.scheduler and getattr(self, key) != Tune.model_fields[key].default:
                raise InputError("this has no effect without `scheduler: asha`.", (key,))
        return self


class TaskSetting(Settings):
    env: str | None = None
    """By default the experiment's."""
    env_config: dict[str, Any] = {}
    """Overrides the experiment's `env_config` for this task."""
    demos: Any
    """The demonstrations of this task, given as the experiment's `demos` are."""


class Experiment(Settings):
    name: str
    """Names the sweep's folder and its MLflow experiment. By default the file's stem."""
    env: Any = None
    """A Gymnasium id, or module:Class from a module beside this file."""
    env_config: dict[str, Any] = {}
    """The env's arguments, and max_episode_steps."""
    wrappers: Any = []
    """Gymnasium wrappers, innermost first, each as {"module:Wrapper": arguments}."""
    action_mask: StrictBool = False
    """Take only legal actions, by the env's info["action_mask"], its action_masks(), or its
    observation's action_mask."""
    algorithm: dict[str, dict[str, Any]]
    """A name, a list of names, or a mapping from names to params of their own."""
    params: dict[str, Any] = {}
    """Params for every algorithm named. An algorithm's own params take precedence."""
    seeds: list[Annotated[Integer, Field(ge=0, lt=2**31)]] = [0]
    """Each configuration runs once per seed."""
    stop: Stop
    evaluation: Evaluation = Evaluation()
    tune: Tune = Tune()
    resources: Resources = Resources()
    runtime: Runtime = Runtime()
    storage: str | None = None
    """The folder or s3:// URI that holds the sweep. By default RAYIRL_HOME."""
    demos: Any = None
    """Demonstrations: a path, or a mapping with `path`, `columns` and `actions`."""
    tasks: Annotated[list[TaskSetting], Field(min_length=1, max_length=MAX_TASKS)] | None = None
    """In place of `demos`: several envs, each with its demonstrations, that share one reward."""
    dataset: Any = None
    """Logged transitions with rewards, given as `demos` are. With it, `env` only evaluates."""
    reward_from: Any = None
    """A model whose learnt reward replaces the env's."""
    init_from: Any = None
    """A model whose weights each trial starts from."""
    expert: Any = None
    """What dagger imitates: a model, or module:function from an observation to an action."""

    @field_validator("name")
    @classmethod
    def _check_folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w .,+=@()-]*", name) or len(name.encode()) > 100:
            raise InputError(
                f"{name[:120]!r} cannot name a folder. Use up to 100 letters, digits, spaces and "
                "._-+,=@(), starting with a letter or digit: --set name=..."
            )
        if name.lower().startswith("mlflow."):
            raise InputError("names that start with 'mlflow.' belong to the MLflow store.")
        return name

    @field_validator("algorithm", mode="before")
    @classmethod
    def _algorithms_as_mapping(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("grid"), list):
            given = given["grid"]
        names = [given] if isinstance(given, str) else given
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            given = dict.fromkeys(names)
        if not given or not isinstance(given, dict):
            raise InputError("give a name, a list of names, or a mapping from names to params.")
        return {name: {} if own is None else own for name, own in given.items()}

    @field_validator(
        "env_config", "params", "evaluation", "tune", "resources", "runtime", "stop", mode="before"
    )
    @classmethod
    def _blank_as_empty(cls, given: Any) -> Any:
        return {} if given is None else given

    @field_validator("seeds", mode="wrap")
    @classmethod
    def _check_seeds(cls, given: Any, validate: Callable[[Any], list[int]]) -> list[int]:
        if not given or not isinstance(given, list):
            raise InputError("list at least one seed, such as [0, 1, 2].")
        seeds = validate(given)
        if len(set(seeds)) < len(seeds):
            raise InputError("a seed is listed twice, and would only repeat its result.")
        return seeds

    @field_validator("env_config", "wrappers", "evaluation", "tasks")
    @classmethod
    def _check_no_password(cls, given: Any) -> Any:
        parts = given if isinstance(given, list) else [given]
        plain = [x.env_config if isinstance(x, Evaluation | TaskSetting) else x for x in parts]
        if redacted(plain) != plain:
            raise InputError(
                "a URI here holds a password or a token, and this would be recorded. Let the env "
                "read it from an environment variable."
            )
        return given

    @property
    def specs(self) -> dict[str, AlgorithmSpec]:
        """Each algorithm's row of the catalogue."""
        with under("algorithm"):
            kinds = self.dataset is not None, len(self.tasks or ()) > 1
            return {name: find_algorithm(name, *kinds) for name in self.algorithm}

    def params_for(self, algorithm: str) -> dict[str, Any]:
        """Return the params that the file gives an algorithm, search spaces included."""
        return self.params | self.algorithm[algorithm]

    def to_record(self) -> dict[str, Any]:
        """Return the experiment as plain data for `sweep.json`, with no credentials in its URIs.

        The defaults of `evaluation` are left out, since they depend on the algorithm.
        """
        described = self.model_dump(exclude_none=True, exclude={"evaluation", "runtime"})
        if not self.tune.scheduler:
            del described["tune"]["grace"], described["tune"]["reduction"]
        described["evaluation"] = self.evaluation.model_dump(exclude_unset=True)
        described["runtime"] = self.runtime.model_dump(exclude_defaults=True)
        return redacted(described)


def redacted(value: Any) -> Any:
    """Return a copy of nested data, with the logins and tokens removed from its URIs."""
    if isinstance(value, dict):
        return {key: redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redacted, value))
    return redact(value) if isinstance(value, str) else value
