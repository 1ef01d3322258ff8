"""A trained critic, which scores clusterings and searches for the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.sparse import diags_array

from rayirl.c2m.clique import Clique
from rayirl.c2m.limits import MAX_CLUSTERS
from rayirl.c2m.neighbours import Neighbours
from rayirl.c2m.params import C2MParams, Scaling
from rayirl.c2m.points import Points, checked, column_weights
from rayirl.core.model import Model
from rayirl.errors import InputError
from rayirl.io.storage import Arrays, read_model, write_model
from rayirl.nn.weights import restored, weights_of

Critic = Neighbours | Clique
CRITICS: dict[str, type[Critic]] = {"neighbours": Neighbours, "clique": Clique}
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(eq=False, repr=False)
class ClusterModel(Model):
    params: C2MParams
    critic: Critic
    projection: np.ndarray | None = None
    """[d, r], for tables of the d columns that it was trained on. Others go as they are."""

    def cluster(self, X: Any, k: int | None = None, scaling: Scaling | None = None) -> np.ndarray:
        """A label for each row, from 0 for the largest cluster. `k` is their number, if known."""
        points = self.points(table := checked(X), scaling)
        if k is None:
            return points.spread(self._search(points, self.params.counts(len(points.sample))))
        if not (isinstance(k, int | np.integer) and 1 <= k <= min(points.distinct, MAX_CLUSTERS)):
            raise InputError(
                f"k is a whole number from 1 to {MAX_CLUSTERS}, and at most the number of distinct "
                f"rows ({points.distinct:,}); got {k!r}."
            )
        labels = points.spread(self._search(points, [k]))
        if labels.max() + 1 < k and len(points.sample) > points.distinct:  # Equal rows were parted.
            points = self.points(table, scaling, unround=False)
            return points.spread(self._search(points, [k]))
        return labels

    def predict(self, inputs: Any) -> np.ndarray:
        return self.cluster(inputs)

    def _search(self, points: Points, counts: Sequence[int]) -> np.ndarray:
        size = len(points.sample)
        if list(counts) == [size] or (isinstance(counts, range) and points.is_few_repeated):
            return np.arange(size)
        return self.critic.search(points.sample, counts) if max(counts) > 1 else np.zeros(size, int)

    def score(self, X: Any, labels: Any, scaling: Scaling | None = None) -> float:
        """Higher for a better clustering. Only scores of the same table can be compared."""
        return float(self.scores(X, [labels], scaling)[0])

    def scores(self, X: Any, labellings: Any, scaling: Scaling | None = None) -> np.ndarray:
        points = self.points(table := checked(X), scaling)
        if points.distinct < 2:
            raise InputError("all rows are equal, so there is no clustering to score.")
        own = [points.labels_of_sample(_checked_labels(each, len(table))) for each in labellings]
        return self.critic.score(points.sample, own)

    def points(
        self, table: np.ndarray, scaling: Scaling | None = None, unround: bool = True
    ) -> Points:
        if self._projects(table):
            return Points.of((table - table[0]) @ self.projection, "none", unround)
        return Points.of(table, scaling or self.params.scaling, unround)

    def view(self, table: np.ndarray, scaling: Scaling | None = None) -> Any:
        """The matrix that takes rows to where their distances count."""
        if self._projects(table):
            return self.projection
        weights = column_weights(table, scaling or self.params.scaling)
        return diags_array(np.ones(table.shape[1]) if weights is None else weights)

    def treatment(self, table: np.ndarray, scaling: Scaling | None = None) -> str | None:
        """What a user should know of how these columns are weighed."""
        if self._projects(table):
            return "The model takes these for the columns that it was trained on, in that order."
        if self.projection is not None:
            return (
                f"The model's projection is for {len(self.projection)} columns, so it goes unused."
            )
        if (scaling or self.params.scaling) == "auto" and column_weights(table, "auto") is not None:
            return "The columns' ranges differ widely, so each was standardised (--scaling)."
        return None

    def _projects(self, table: np.ndarray) -> bool:
        return self.projection is not None and table.shape[1] == len(self.projection)

    def save(self, folder: str | Path) -> None:
        description = {"algorithm": self.params.algorithm, "params": self.params.model_dump()}
        more = {} if self.projection is None else {"projection": self.projection}
        write_model(Path(folder), description, weights_of(self.critic) | more)

    @classmethod
    def from_stored(
        cls, params: C2MParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        own = dict(weights)
        projection = own.pop("projection", None)
        if projection is not None and not (projection.ndim == 2 and np.isfinite(projection).all()):
            raise InputError("its projection is not a matrix")
        critic: Any = restored(CRITICS[params.method], own)
        return cls(params, critic, projection)

    def __repr__(self) -> str:
        return f"<c2m model, method {self.params.method}>"


@cache
def shipped() -> ClusterModel:
    description, weights = read_model(SHIPPED)
    return ClusterModel.from_stored(C2MParams.parse(description["params"]), {}, weights, SHIPPED)


def _checked_labels(given: Any, rows: int) -> np.ndarray:
    labels = np.asarray(given)
    if labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"give a label for each of the {rows:,} rows; got shape {labels.shape}.")
    return labels.ravel().astype(str)
