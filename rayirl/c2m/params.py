"""The params of `c2m`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from rayirl.c2m.limits import MAX_CLUSTERS
from rayirl.core.inputs import TrainingData
from rayirl.core.params import AlgorithmParams, Env
from rayirl.core.stop import Stop
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Real

UPDATES_PER_ITERATION, SETS_PER_ITERATION = 100, 25

Scaling = Literal["auto", "standard", "none"]


class C2MParams(AlgorithmParams):
    algorithm = "c2m"
    file_params = frozenset({"train_data", "label_column"})

    method: Literal["neighbours", "clique"] = "neighbours"
    """`clique` is the thesis's graph auto-encoder, WGAN critic and cross-entropy search."""
    train_data: str | Annotated[list[str], Field(min_length=1)] | None = None
    """Labelled files: a path, a folder, a glob, or a list of those. Without it, generated sets."""
    label_column: str | None = None
    """By default the one named label, class, cluster, target or group."""
    generate: Literal["varied", "blobs"] = "varied"
    """The kind of generated sets."""
    start: Literal["scratch", "shipped"] | None = None
    """By default `shipped` for `neighbours` with `train_data`, and else `scratch`."""
    sets: Annotated[Count, Field(le=10_000)] = 800
    """The most training sets, generated or drawn from the files. Each iteration adds 25."""
    projection: bool | None = None
    """Learn which directions matter, from files of one width. By default only where it helps."""
    scaling: Scaling = "auto"
    """`standard` gives each column unit variance; `auto` does if one spans 10 times most."""
    max_clusters: Annotated[Count, Field(le=MAX_CLUSTERS)] = 50
    """The search also wants 3 points a cluster, and 15 past 20 clusters."""
    lr: Annotated[Real, Field(gt=0, le=1)] | None = None
    """Adam's first learning rate: by default 0.005, and 0.0005 for `clique`."""
    schedule_steps: Count = 4_000
    """The updates over which it falls to 2% of that. In a sweep it defaults to the `stop`."""

    def defaults_for_stop(self, stop: Stop) -> dict[str, Any]:
        return stop.schedule(UPDATES_PER_ITERATION, env_steps_for=int)

    def check_data(self, data: TrainingData, env: Env | None, metric: str) -> None:
        from rayirl.c2m import projection

        if self.projection and not projection.can_project(data.content):
            limit = f"{projection.MAX_COLUMNS:,}"
            message = f"a projection needs files with the same columns, {limit} at most."
            raise InputError(message, ("params", "train_data"))

    @property
    def from_shipped(self) -> bool:
        by_default = self.method == "neighbours" and self.train_data is not None
        return self.start == "shipped" if self.start else by_default

    def model_post_init(self, context: Any) -> None:
        if self.start == "shipped" and self.method != "neighbours":
            raise InputError("the shipped model is of `neighbours`. Write scratch.", ("start",))
        for key in sorted(self.file_params | {"projection"}) if self.train_data is None else ():
            if getattr(self, key):
                raise InputError("this has no effect without train_data.", (key,))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        raise InputError("it clusters tables, and takes no env. Remove this key.")

    def learning_rate(self, updates: int) -> float:
        first = self.lr or (5e-4 if self.method == "clique" else 5e-3)
        return first * (1 - 0.98 * min(updates / self.schedule_steps, 1))

    def counts(self, points: int) -> range:
        """The numbers of clusters that a search of so many points tries."""
        return range(1, min(max(points // 3, 1), max(20, points // 15), self.max_clusters) + 1)
