"""The CPUs and GPUs that a trial asks for, and how they are reserved on Ray."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from rayirl.errors import InputError
from rayirl.utils.settings import Integer, Real, Settings

Workers = Annotated[Integer, Field(ge=0, le=4096)]
Cpus = Annotated[Real, Field(ge=0.01)]


class Resources(Settings):
    cpus: Cpus = 1
    gpus: Annotated[Real, Field(ge=0)] = 0
    """For the trial's own process, or shared equally among its `learners`."""
    env_runners: Workers = 0
    learners: Workers = 0
    actors: Annotated[Workers, Field(ge=1)] = 1
    """The actors that run CAMEO's chains."""
    cpus_per_actor: Cpus = 1
    """For each env runner, learner and chain actor."""
    wait_seconds: Annotated[Real, Field(ge=0)] | None = None
    """How long to wait for a cluster to grow. By default RAYIRL_WAIT_SECONDS; else 600 if it
    autoscales, and 0 if not."""

    @model_validator(mode="after")
    def _check_amounts(self) -> Self:
        amounts = {"cpus": self.cpus, "cpus_per_actor": self.cpus_per_actor}
        for key, amount in (amounts | {"gpus": self.gpus_per_learner}).items():
            if amount > 1 and amount % 1:
                raise InputError(
                    f"a process takes a whole number or a fraction of one, not {amount}.", (key,)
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
        actors = [runner] * resources.env_runners + [learner] * resources.learners
        return cls([own, *actors], "PACK")

    @classmethod
    def for_sampling(cls, resources: Resources) -> Self:
        runners = [{"CPU": resources.cpus_per_actor}] * resources.env_runners
        return cls([{"CPU": resources.cpus}, *runners], "PACK")

    @classmethod
    def for_one_process(cls, resources: Resources) -> Self:
        return cls([{"CPU": resources.cpus}], "PACK")

    @classmethod
    def for_one_learner(cls, resources: Resources) -> Self:
        return cls([{"CPU": resources.cpus, "GPU": resources.gpus}], "PACK")

    @classmethod
    def for_chains(cls, resources: Resources) -> Self:
        """Reserve for the actors only, since the trial's own process mostly waits for them."""
        return cls([{}, *[{"CPU": resources.cpus_per_actor}] * resources.actors], "SPREAD")

    def total(self, kind: str) -> float:
        return sum(bundle.get(kind, 0) for bundle in self.bundles)
