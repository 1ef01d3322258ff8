"""The description of one trial, as an algorithm is given it and as the sweep's folder stores it."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from rayirl.core.params import AlgorithmParams
from rayirl.core.resources import Resources
from rayirl.core.stop import Stop
from rayirl.envs.spec import EnvSpec, holds_module, modules_in
from rayirl.io.fs import StoragePath, uri_of
from rayirl.utils.settings import Count, Settings

MAX_EPISODES = 100_000
PERIODIC_EVALUATIONS, PERIODIC_EPISODES = 10, 10


class Evaluation(Settings):
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 100
    every: Count | None = None
    """Env steps between evaluations. By default, ten short ones of 10 episodes."""
    env_config: dict[str, Any] = {}
    """Overrides the trial's own `env_config` in evaluation."""
    max_steps: Count | None = None
    """The longest episode. By default the env's time limit, or 1,000 if it has none."""

    def interval(self, schedule_steps: int) -> int:
        return self.every or math.ceil(schedule_steps / PERIODIC_EVALUATIONS)

    @property
    def periodic_episodes(self) -> int:
        return self.episodes if self.every else min(self.episodes, PERIODIC_EPISODES)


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
    inputs: dict[str, Any] = {}
    """`demos` and `reward_from`, as the experiment gave them."""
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

    def located(self, sweep: StoragePath) -> Self:
        """Return a copy with full paths. Stored ones are relative, so that a sweep can be moved."""
        env = self.env
        if env and self.modules_from_sweep and isinstance(sweep, Path):
            beside = os.path.normpath(sweep / self.modules_from_sweep)
            if any(holds_module(beside, name) for name in self.modules()):
                env = env.model_copy(update={"folder": beside})
        if env and env.reward:
            env = env.model_copy(update={"reward": (uri_of(sweep / env.reward[0]), env.reward[1])})
        demos = self.demos and uri_of(sweep / self.demos)
        return self.model_copy(update={"env": env, "demos": demos})

    def configured(self, params: AlgorithmParams, given: Iterable[str]) -> Self:
        """Return a copy with these params, and with the ids that follow from its configuration.

        Only the params that were `given` count, so an id stays the same when the stop is raised.
        """
        env = self.env
        given_params = params.model_dump(include=set(given) - params.file_params)
        identity: list[Any] = [self.algorithm, given_params]
        identity += [env.config, env.wrappers] if env else []
        # These paths hold digests of the files' contents.
        identity += filter(None, [self.demos, env and env.reward and env.reward[0]])
        config_id = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        where = re.sub(r"[^A-Za-z0-9_.-]", ".", env.id if env else self.algorithm)[-100:]
        ids = {"config_id": config_id, "id": f"{config_id}-{where}-s{self.seed}"}
        return self.model_copy(update=ids | {"params": params.model_dump(mode="json")})

    def modules(self) -> list[str]:
        """Return the top-level modules that its env, wrappers and params name, as `module:Name`."""
        return modules_in([self.env and self.env.model_dump(), self.params])

    def with_seed(self, seed: int) -> Self:
        stem = self.id.removesuffix(f"-s{self.seed}")
        return self.model_copy(update={"id": f"{stem}-s{seed}", "seed": seed})

    def title(self, gamma: float, env_steps: int) -> str:
        """Return a title for the figures of a model that has trained for `env_steps`."""
        return f"{self.env_spec.id}, gamma {gamma:g}, {env_steps:,} env steps"

    def describe(self) -> dict[str, Any]:
        """Return the keys that identify a trial in `--json` output."""
        named = self.model_dump(include={"id", "config_id", "algorithm", "seed", "params", "swept"})
        env = self.env
        return named | {"env": env and env.id, "env_config": env.config if env else {}}
