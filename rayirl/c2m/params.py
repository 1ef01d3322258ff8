"""The params of `c2m`, and its limits on the size of a table."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from rayirl.core.inputs import TrainingData
from rayirl.core.params import AlgorithmParams, Env
from rayirl.core.stop import Stop
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Real

UPDATES_PER_ITERATION, SETS_PER_ITERATION = 100, 25
MAX_ROWS, MAX_COLUMNS, MAX_CELLS, MAX_CLUSTERS = 2_000_000, 20_000, 200_000_000, 200
MAX_MAGNITUDE = 1e150
"""The bound on a value in a table, below which squared distances do not overflow."""

Scaling = Literal["auto", "standard", "none"]


def check_size(what: object, rows: int, columns: int) -> None:
    """Raise an `InputError` that names `what`, if a table of this shape is too large."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{what} is past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or "
            f"{MAX_CELLS:,} numbers. Use a part of it."
        )


def are_names(columns: Sequence[object]) -> bool:
    """Return whether columns have names of their own, and not the 0, x0 or X of an array."""
    return not all(re.fullmatch(r"x?\d+|X", str(name)) for name in columns)


def cluster_counts(points: int, most: int = 50) -> range:
    """Return the numbers of clusters that a search tries on this many points."""
    return range(1, min(max(points // 3, 1), max(20, points // 15), most) + 1)


class C2MParams(AlgorithmParams):
    algorithm = "c2m"
    file_params = frozenset({"train_data", "label_column"})

    method: Literal["neighbours", "clique"] = "neighbours"
    """`clique` is the published graph auto-encoder, WGAN critic and cross-entropy search."""
    train_data: str | Annotated[list[str], Field(min_length=1)] | None = None
    """Labelled files: a path, a folder, a glob or a list. Without it, sets are generated."""
    label_column: str | None = None
    """The column of labels. By default the one named label, class, cluster, target or group."""
    generate: Literal["varied", "blobs"] = "varied"
    """The generated training sets: `varied` shapes and dimensions, or Gaussian `blobs` in 2-d."""
    start: Literal["scratch", "shipped"] | None = None
    """Initial weights: by default `shipped` for `neighbours` with `train_data`, else `scratch`."""
    sets: Annotated[Count, Field(le=10_000)] = 800
    """The maximum number of training sets, generated or subsampled. Each iteration adds 25."""
    rehearsal: Annotated[Real, Field(ge=0, lt=1)] = 0.5
    """In fine-tuning: the weight of generated sets in the loss, which prevents forgetting."""
    projection: bool | None = None
    """Learn a linear projection from files with the same columns. By default only if it helps."""
    scaling: Scaling = "auto"
    """`standard` gives columns unit variance; `auto` does if a range exceeds 10 median ranges."""
    max_clusters: Annotated[Count, Field(le=MAX_CLUSTERS)] = 50
    """The most clusters to try. It also takes 3 points per cluster, or 15 beyond 20 clusters."""
    lr: Annotated[Real, Field(gt=0, le=1)] | None = None
    """Adam's initial learning rate: 0.005; from the shipped weights 0.001; for `clique` 0.0005."""
    schedule_steps: Count = 4_000
    """The updates over which `lr` decays linearly to 2%. In a sweep it defaults to the `stop`."""

    def defaults_for_stop(self, stop: Stop) -> dict[str, Any]:
        return stop.schedule(UPDATES_PER_ITERATION, env_steps_for=int)

    def check_data(self, data: TrainingData, env: Env | None, metric: str) -> None:
        from rayirl.c2m import projection

        if self.projection and not projection.can_project(data.content):
            limit = f"{projection.MAX_INPUTS:,}"
            message = f"a projection needs files with the same columns, {limit} at most."
            raise InputError(message, ("params", "train_data"))

    @property
    def from_shipped(self) -> bool:
        """Whether training starts from the weights of the shipped model."""
        by_default = self.method == "neighbours" and self.train_data is not None
        return self.start == "shipped" if self.start else by_default

    @property
    def rehearsal_weight(self) -> float:
        """`rehearsal` if the shipped model is fine-tuned on the user's files, and otherwise 0."""
        return self.rehearsal if self.from_shipped and self.train_data is not None else 0.0

    def model_post_init(self, context: Any) -> None:
        if self.start == "shipped" and self.method != "neighbours":
            raise InputError("the shipped model is of `neighbours`. Write scratch.", ("start",))
        for key, value in (("label_column", self.label_column), ("projection", self.projection)):
            if value and self.train_data is None:
                raise InputError("this has no effect without train_data.", (key,))

    def check_spaces(self, observations: Any, actions: Any) -> None:
        raise InputError("it clusters tables, and takes no env. Remove this key.")

    def learning_rate(self, updates: int) -> float:
        """Return the learning rate after this many updates."""
        default = 5e-4 if self.method == "clique" else 1e-3 if self.from_shipped else 5e-3
        initial = self.lr or default
        return initial * (1 - 0.98 * min(updates / self.schedule_steps, 1))

    def cluster_counts(self, points: int) -> range:
        return cluster_counts(points, self.max_clusters)
