"""What a method is given to run one trial, and what it gives back."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, Self

from pydantic import Field, model_validator

from rayirl.envs.spec import EnvSpec, holds_module, modules_in
from rayirl.errors import InputError
from rayirl.io.fs import StoragePath, address_of
from rayirl.io.storage import State
from rayirl.utils.settings import Count, Integer, MethodParams, Real, Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Metrics = dict[str, float]
Workers = Annotated[Integer, Field(ge=0, le=4096)]
Cpus = Annotated[Real, Field(ge=0.01)]
MAX_EPISODES, LOOKS, LOOK_EPISODES = 100_000, 10, 10


class Stop(Settings):
    """A trial ends at the first of these that it reaches."""

    env_steps: Count | None = None
    iterations: Count | None = None
    seconds: Annotated[Real, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not (self.env_steps or self.iterations or self.seconds):
            raise InputError("give env_steps, iterations or seconds, such as {env_steps: 50000}.")
        return self

    def reached(self, metrics: Metrics) -> bool:
        return self.share(metrics) >= 1

    def share(self, metrics: Metrics) -> float:
        """How much of the way to its nearest limit a trial has come."""
        return max(metrics.get(name, 0) / limit for name, limit in self if limit)


class Evaluation(Settings):
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 100
    every: Count | None = None
    """Env steps between evaluations. By default, ten short ones of 10 episodes."""
    env_config: dict[str, Any] = {}
    """Laid over the trial's own."""
    max_steps: Count | None = None
    """Where an episode is cut. By default the env's time limit, or 1,000 if it has none."""

    def interval(self, schedule_steps: int) -> int:
        return self.every or -(-schedule_steps // LOOKS)

    @property
    def periodic_episodes(self) -> int:
        return self.episodes if self.every else min(self.episodes, LOOK_EPISODES)


class Resources(Settings):
    cpus: Cpus = 1
    gpus: Annotated[Real, Field(ge=0)] = 0
    """For the trial's own process, or shared equally among its `learners`."""
    env_runners: Workers = 0
    learners: Workers = 0
    actors: Annotated[Workers, Field(ge=1)] = 1
    """For chains."""
    cpus_per_actor: Cpus = 1
    """For each env runner, learner and chain actor."""
    wait_seconds: Annotated[Real, Field(ge=0)] | None = None
    """How long to wait for a cluster to grow. By default RAYIRL_WAIT_SECONDS; else 600 if it
    autoscales, and 0 if not."""

    @model_validator(mode="after")
    def _can_be_reserved(self) -> Self:
        amounts = {"cpus": self.cpus, "cpus_per_actor": self.cpus_per_actor}
        for key, amount in (amounts | {"gpus": self.gpus_per_learner}).items():
            if amount > 1 and amount % 1:
                raise InputError(
                    f"a process takes a whole number or a share of one, not {amount}.", (key,)
                )
        if self.gpus_per_learner > 1:
            raise InputError("a learner uses one GPU at most. Add resources.learners.", ("gpus",))
        return self

    @property
    def gpus_per_learner(self) -> float:
        return self.gpus / max(self.learners, 1)


@dataclass(frozen=True)
class Reservation:
    """What Ray reserves for a trial: its own process first, then its actors."""

    bundles: list[dict[str, float]]
    strategy: str

    @classmethod
    def for_learning(cls, resources: Resources) -> Self:
        own = {"CPU": resources.cpus, "GPU": 0 if resources.learners else resources.gpus}
        runner = {"CPU": resources.cpus_per_actor}
        learner = runner | {"GPU": resources.gpus_per_learner}
        return cls(
            [own, *[runner] * resources.env_runners, *[learner] * resources.learners], "PACK"
        )

    @classmethod
    def alone(cls, resources: Resources) -> Self:
        return cls([{"CPU": resources.cpus}], "PACK")

    @classmethod
    def for_chains(cls, resources: Resources) -> Self:
        """The trial's own process mostly waits for its actors, so it reserves nothing."""
        return cls([{}, *[{"CPU": resources.cpus_per_actor}] * resources.actors], "SPREAD")

    def total(self, kind: str) -> float:
        return sum(bundle.get(kind, 0) for bundle in self.bundles)


class Trial(Settings):
    """One configuration on one env with one seed. `params` is complete, defaults included."""

    id: str
    config_id: str
    algorithm: str
    env: EnvSpec | None
    modules_from_sweep: str | None = None
    """`env.folder`, relative to the sweep's folder, to find it in a project that was copied."""
    demos: str | None = None
    """The sweep's copy of its demonstrations: a flat table, or a folder of labelled sets."""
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
        """`env`, for the methods that need one."""
        assert self.env
        return self.env

    def located(self, sweep: StoragePath) -> Self:
        """As stored, its paths start at the sweep's folder, so that the folder can be moved."""
        env = self.env
        if env and self.modules_from_sweep and isinstance(sweep, Path):
            beside = os.path.normpath(sweep / self.modules_from_sweep)
            if any(holds_module(beside, name) for name in self.modules()):
                env = env.model_copy(update={"folder": beside})
        if env and env.reward:
            env = env.model_copy(
                update={"reward": (address_of(sweep / env.reward[0]), env.reward[1])}
            )
        return self.model_copy(
            update={"env": env, "demos": self.demos and address_of(sweep / self.demos)}
        )

    def configured(self, params: MethodParams, given: Iterable[str]) -> Self:
        """With these params and their ids. Only those `given` count, so an id outlives `stop`."""
        env = self.env
        identity: list[Any] = [
            self.algorithm,
            params.model_dump(include=set(given) - params.file_params),
        ]
        identity += [env.config, env.wrappers] if env else []
        # The names of these are digests of their contents.
        identity += filter(None, [self.demos, env and env.reward and env.reward[0]])
        config_id = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        where = re.sub(r"[^A-Za-z0-9_.-]", ".", env.id if env else self.algorithm)[-100:]
        ids = {"config_id": config_id, "id": f"{config_id}-{where}-s{self.seed}"}
        return self.model_copy(update=ids | {"params": params.model_dump(mode="json")})

    def modules(self) -> list[str]:
        """The top-level modules that its env, wrappers and params name, as `module:Name`."""
        return modules_in([self.env and self.env.model_dump(), self.params])

    def with_seed(self, seed: int) -> Self:
        stem = self.id.removesuffix(f"-s{self.seed}")
        return self.model_copy(update={"id": f"{stem}-s{seed}", "seed": seed})

    def title(self, env_steps: int) -> str:
        """For the figures of a model that has trained so long."""
        return f"{self.env_spec.id}, gamma {self.params['gamma']:g}, {env_steps:,} env steps"

    def describe(self) -> dict[str, Any]:
        """The keys that name a trial in `--json` output."""
        named = self.model_dump(include={"id", "config_id", "algorithm", "seed", "params", "swept"})
        env = self.env
        return named | {"env": env and env.id, "env_config": env.config if env else {}}


class Model(Protocol):
    def save(self, folder: Path) -> None: ...


class Player(Protocol):
    @property
    def env(self) -> EnvSpec | None: ...

    def check_spaces(self, observations: Any, actions: Any) -> None: ...

    def act_batch(self, observations: Sequence[Any]) -> Sequence[Any]: ...


@dataclass
class Outcome:
    model: Model
    metrics: Metrics
    figures: dict[str, "Figure"]
    notes: list[str] = field(default_factory=list)
    """What the user should know of this result."""
    training_metrics: Metrics | None = None
    """Where the model is an earlier snapshot, the scores of the final weights."""


class Training(Protocol):
    """A method at work on a trial. Its class is called with the `Trial`."""

    def step(self, seconds_left: float) -> Metrics:
        """One iteration. The metrics include `env_steps`."""

    def finish(self) -> Outcome: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...

    def close(self) -> None: ...
