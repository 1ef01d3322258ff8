"""The keys of an experiment file."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rayirl.algorithms.trial import Evaluation, Resources, Stop
from rayirl.errors import InputError
from rayirl.settings import Count, Integer, Settings

MAX_TRIALS = 10_000


class Tune(Settings):
    num_samples: Annotated[Count, Field(le=MAX_TRIALS)] = 1
    """Random draws of the sampled settings, for each point of the grid."""
    metric: str | None = None
    mode: Literal["max", "min"] | None = None
    max_concurrent: Count | None = None
    max_failures: Annotated[Integer, Field(ge=0, le=1000)] | None = None
    """Retries of a trial. By default a lost worker is retried twice, and an error is final."""


class Experiment(Settings):
    name: str
    env: Any = None
    env_config: dict[str, Any] = {}
    wrappers: Any = []
    algorithm: dict[str, dict[str, Any]]
    """Each algorithm with the params that are its own."""
    params: dict[str, Any] = {}
    seeds: list[Annotated[Integer, Field(ge=0, lt=2**31)]] = [0]
    stop: Stop
    evaluation: Evaluation = Evaluation()
    tune: Tune = Tune()
    resources: Resources = Resources()
    storage: str | None = None
    demos: Any = None
    reward_from: Any = None

    @field_validator("name")
    @classmethod
    def _is_a_folder_name(cls, name: str) -> str:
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
    def _as_a_mapping(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("grid"), list):
            given = given["grid"]
        names = [given] if isinstance(given, str) else given
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            given = dict.fromkeys(names)
        if not given or not isinstance(given, dict):
            raise InputError(
                "give a name, a list of names, or a mapping from names to their params."
            )
        return {name: {} if own is None else own for name, own in given.items()}

    @field_validator(
        "env_config", "params", "evaluation", "tune", "resources", "stop", mode="before"
    )
    @classmethod
    def _may_be_left_blank(cls, given: Any) -> Any:
        return {} if given is None else given

    @field_validator("seeds", mode="before")
    @classmethod
    def _is_a_list(cls, given: Any) -> Any:
        if not given or not isinstance(given, list):
            raise InputError("list at least one seed, such as [0, 1, 2].")
        return given

    @field_validator("seeds")
    @classmethod
    def _are_distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise InputError("a seed is listed twice, and would only repeat its result.")
        return seeds

    @field_validator("storage")
    @classmethod
    def _is_a_folder(cls, storage: str | None) -> str | None:
        if storage and "://" in storage:
            raise InputError("give a folder, not a URI.")
        return storage
