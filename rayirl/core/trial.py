"""The description of one trial, as an algorithm is given it and as the sweep's folder stores it."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator

from rayirl.core.catalogue import AlgorithmSpec, find_algorithm
from rayirl.core.expert import is_function
from rayirl.core.params import AlgorithmParams
from rayirl.core.resources import Resources
from rayirl.core.stop import Stop
from rayirl.envs.info import Reduction, default_reduction
from rayirl.envs.spec import EnvSpec, holds_module, modules_in
from rayirl.errors import InputError
from rayirl.io.fs import StoragePath, parse_path, uri_of
from rayirl.io.storage import Arrays, read_model
from rayirl.utils.settings import Count, Settings

MAX_EPISODES = 100_000
PERIODIC_EVALUATIONS, PERIODIC_EPISODES = 10, 10
MAX_INFO_KEYS = 100


def _check_info_key(key: str) -> str:
    if not re.fullmatch(r"\w[\w -]*([./]\w[\w -]*)*", key) or len(key) > 200:
        raise InputError("MLflow takes only letters, digits, spaces and _-./ in a metric's name.")
    return key


InfoKey = Annotated[str, AfterValidator(_check_info_key)]
InfoSetting = str | list[str] | dict[str, Reduction]


class Evaluation(Settings):
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 100
    every: Count | None = None
    """Env steps, or with a dataset updates, between evaluations. By default, ten short ones."""
    env_config: dict[str, Any] = {}
    """Overrides the trial's own `env_config` in evaluation."""
    max_steps: Count | None = None
    """The longest episode. By default the env's time limit, or 1,000 if it has none."""
    info: Annotated[dict[InfoKey, Reduction], Field(max_length=MAX_INFO_KEYS)] = {}
    """Keys of the env's `info` to log as `eval/info/KEY`. A list of keys sums each over an
    episode; a mapping gives each `sum`, `mean`, `last`, `max` or `min`."""
    video: bool = False
    """Record one episode of the exported model as a GIF, for MLflow and the report."""

    @field_validator("info", mode="before", json_schema_input_type=InfoSetting)
    @classmethod
    def _accept_keys_without_reductions(cls, given: Any) -> Any:
        keys = [given] if isinstance(given, str) else given
        if isinstance(keys, list) and all(isinstance(key, str) for key in keys):
            return {key: default_reduction(key) for key in keys}
        return given

    def interval(self, schedule_steps: int) -> int:
        return self.every or math.ceil(schedule_steps / PERIODIC_EVALUATIONS)

    @property
    def periodic_episodes(self) -> int:
        return self.episodes if self.every else min(self.episodes, PERIODIC_EPISODES)


class Task(Settings):
    """An env, and the path of the sweep's copy of its demonstrations."""

    env: EnvSpec
    demos: str


class Trial(Settings):
    """One configuration on one env with one seed. `params` is complete, defaults included."""

    id: str
    config_id: str
    algorithm: str
    env: EnvSpec | None
    modules_from_sweep: str | None = None
    """`env.folder`, relative to the sweep's folder, to find it in a project that was copied."""
    demos: str | None = None
    """The path of the sweep's copy of its training data, of whatever kind the algorithm takes."""
    dataset: str | None = None
    """The path of the sweep's folder for its dataset."""
    tasks: list[Task] = Field(default=[], exclude_if=not_)
    """All tasks that it learns from, if they are several. `env` and `demos` are the first one's."""
    init_from: str | None = None
    """The path of the sweep's copy of the model that it starts from."""
    expert: str | None = Field(default=None, exclude_if=not_)
    """module:function, or the path of the sweep's copy of the model that it imitates."""
    inputs: dict[str, Any] = {}
    """The keys that name its data, models and expert, as the experiment gave them."""
    params: dict[str, Any]
    seed: int
    swept: dict[str, Any]
    """The settings in which this trial differs from others of its sweep, less the seed."""
    stop: Stop
    evaluation: Evaluation
    resources: Resources

    @property
    def env_spec(self) -> EnvSpec:
        """`env`, for the algorithms that need one."""
        assert self.env
        return self.env

    @property
    def spec(self) -> AlgorithmSpec:
        """Its algorithm's row of the catalogue."""
        return find_algorithm(self.algorithm, bool(self.dataset), bool(self.tasks))

    def located(self, sweep: StoragePath) -> Self:
        """Return a copy with full paths. Stored ones are relative, so that a sweep can be moved."""
        env = self.env
        if env and self.modules_from_sweep and isinstance(sweep, Path):
            beside = os.path.normpath(sweep / self.modules_from_sweep)
            if any(holds_module(beside, name) for name in self.modules()):
                env = env.model_copy(update={"folder": beside})
        if env and env.reward:
            env = env.model_copy(update={"reward": (uri_of(sweep / env.reward[0]), env.reward[1])})
        paths = self.model_dump(include={"demos", "dataset", "init_from"}, exclude_none=True)
        if self.expert and not is_function(self.expert):
            paths["expert"] = self.expert
        uris = {name: uri_of(sweep / path) for name, path in paths.items()}
        folder = {"folder": env.folder} if env and env.folder else {}
        tasks = [
            Task(env=task.env.model_copy(update=folder), demos=uri_of(sweep / task.demos))
            for task in self.tasks
        ]
        return self.model_copy(update={"env": env, "tasks": tasks} | uris)

    def initial_model(self) -> tuple[dict[str, Any], Arrays] | None:
        """Return the description and the weights of the model that it starts from, if any."""
        return read_model(parse_path(self.init_from)) if self.init_from else None

    def configured(self, params: AlgorithmParams, given: Iterable[str]) -> Self:
        """Return a copy with these params, and with the ids that follow from its configuration.

        Only the params that were `given` count, so an id stays the same when the stop is raised.
        """
        env = self.env
        given_params = params.model_dump(include=set(given) - params.file_params)
        identity: list[Any] = [self.algorithm, given_params]
        identity += [env.config, env.wrappers] if env else []
        # These paths hold digests of the files' contents.
        identity += filter(None, [self.demos, env and env.reward and env.reward[0], self.init_from])
        identity += filter(None, [self.dataset, self.expert])
        identity += [[task.env.id, task.env.config, task.demos] for task in self.tasks[1:]]
        identity += ["action_mask"] if env and env.action_mask else []
        config_id = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        where = re.sub(r"[^A-Za-z0-9_.-]", ".", env.id if env else self.algorithm)[-100:]
        ids = {"config_id": config_id, "id": f"{config_id}-{where}-s{self.seed}"}
        return self.model_copy(update=ids | {"params": params.model_dump(mode="json")})

    def modules(self) -> list[str]:
        """Return the top-level modules that its settings name, as `module:Name`."""
        envs = [self.env and self.env.model_dump(), *(task.env.id for task in self.tasks)]
        return modules_in([self.algorithm, envs, self.params, self.expert])

    def with_seed(self, seed: int) -> Self:
        stem = self.id.removesuffix(f"-s{self.seed}")
        return self.model_copy(update={"id": f"{stem}-s{seed}", "seed": seed})

    def title(self, gamma: float, steps: int) -> str:
        """Return a title for a model's figures. `steps` are env steps, or updates on a dataset."""
        where = f"{self.env.id}, " if self.env else ""
        return f"{where}gamma {gamma:g}, {steps:,} {self.spec.step_name}"

    def describe(self) -> dict[str, Any]:
        """Return the keys that identify a trial in `--json` output."""
        named = self.model_dump(include={"id", "config_id", "algorithm", "seed", "params", "swept"})
        env = self.env
        return named | {"env": env and env.id, "env_config": env.config if env else {}}
