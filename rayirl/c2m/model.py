"""A trained critic, which scores clusterings of a table and searches for the best one."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import diags_array, sparray

from rayirl.c2m.clique import CliqueCritic
from rayirl.c2m.neighbours import NeighbourCritic
from rayirl.c2m.params import MAX_CLUSTERS, C2MParams, Scaling, are_names
from rayirl.c2m.points import Points, as_table, column_weights, outliers
from rayirl.core.model import Model
from rayirl.errors import InputError
from rayirl.io.storage import Arrays, read_model, write_model
from rayirl.nn.weights import weights_of

Critic = NeighbourCritic | CliqueCritic
CRITICS: dict[str, type[Critic]] = {"neighbours": NeighbourCritic, "clique": CliqueCritic}
BY_POSITION = "The model assumes the columns that it was trained on, in the same order."
LOW_SCORE = 0.6
WEAK_CLUSTERS = "The score is low, so other clusterings may fit as well. Check it with --plot."
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(eq=False, repr=False)
class ClusterModel(Model):
    """A trained Critic2Metric model, as `rayirl.load` returns it."""

    params: C2MParams
    critic: Critic
    projection: np.ndarray | None = None
    """A learnt linear projection [d, r]. It is applied only to tables with d columns."""
    columns: tuple[str, ...] = ()
    """The names of those columns, if its training files had names."""

    def cluster(self, X: Any, k: int | None = None, scaling: Scaling | None = None) -> np.ndarray:
        """Return a label for each row of `X`, numbered from 0 for the largest cluster.

        `k` is the number of clusters, if known. `scaling` overrides the model's param.
        """
        model, table = self.for_frame(X), as_table(X)
        points = model.points(table, scaling, keep_odd_rows=k is not None)
        if k is None:
            return self._search(points, self.params.cluster_counts(len(points.sample)))
        if not (isinstance(k, int | np.integer) and 1 <= k <= min(points.distinct, MAX_CLUSTERS)):
            raise InputError(
                f"k is a whole number from 1 to {MAX_CLUSTERS}, and at most the number of distinct "
                f"rows ({points.distinct:,}); got {k!r}."
            )
        labels = self._search(points, [k])
        if labels.max() + 1 < k and len(points.sample) > points.distinct:  # It split equal rows.
            return self._search(model.points(table, scaling, False, keep_odd_rows=True), [k])
        return labels

    def predict(self, inputs: ArrayLike) -> np.ndarray:
        return self.cluster(inputs)

    def _search(self, points: Points, counts: Sequence[int]) -> np.ndarray:
        """Cluster the sample, and label all rows. `counts` is a range unless the user gave k."""
        size = len(points.sample)
        if list(counts) == [size] or (isinstance(counts, range) and points.is_categorical):
            return points.labels_of_rows(np.arange(size))
        if max(counts) == 1:
            return np.zeros(len(points.all), int)
        return points.labels_of_rows(self.critic.search(points.sample, counts))

    def score(self, X: ArrayLike, labels: ArrayLike, scaling: Scaling | None = None) -> float:
        """Score a clustering of `X`: higher is better. Compare scores of the same table only."""
        return float(self.scores(X, [labels], scaling)[0])

    def scores(self, X: Any, labellings: Any, scaling: Scaling | None = None) -> np.ndarray:
        """Score each of several clusterings of `X`, which is preprocessed only once."""
        points = self.for_frame(X).points(table := as_table(X), scaling)
        if points.distinct < 2:
            raise InputError("all rows are equal, so there is no clustering to score.")
        checked = [_checked_labels(each, len(table)) for each in labellings]
        return self.critic.score(points.sample, list(map(points.labels_of_sample, checked)))

    def for_columns(self, names: Sequence[object]) -> tuple[Self, str | None]:
        """Return the model for a table with these columns, and a note if it cannot project them.

        The projection's rows are matched by name, in any order and letter case, and other columns
        get no weight. Without names on both sides they are matched by position.
        """
        if self.projection is None or not self.columns or not are_names(names):
            return replace(self, columns=()), None
        given = [str(name).strip().lower() for name in names]
        if missing := [name for name in self.columns if name.lower() not in given]:
            note = f"The table has no column '{missing[0]}', so the model's projection is unused."
            return replace(self, projection=None, columns=()), note
        projection = np.zeros((len(given), self.projection.shape[1]))
        places = [names.index(n) if n in names else given.index(n.lower()) for n in self.columns]
        projection[places] = self.projection
        return replace(self, projection=projection, columns=tuple(map(str, names))), None

    def for_frame(self, X: object) -> Self:
        """As `for_columns`, with a data frame's columns. Its note is a warning."""
        model, note = self.for_columns(list(getattr(X, "columns", ())))
        if note:
            warnings.warn(note, stacklevel=3)
        return model

    def points(
        self,
        table: np.ndarray,
        scaling: Scaling | None = None,
        dequantise: bool = True,
        keep_odd_rows: bool = False,
    ) -> Points:
        """Preprocess a validated table, with the projection if it applies."""
        if self._projects(table):
            return Points.of(
                (table - table[0]) @ self.projection, "none", dequantise, keep_odd_rows
            )
        return Points.of(table, scaling or self.params.scaling, dequantise, keep_odd_rows)

    def linear_map(self, table: np.ndarray, scaling: Scaling | None = None) -> np.ndarray | sparray:
        """Return the matrix that maps rows to the space in which the model measures distances."""
        if self.projection is not None and self._projects(table):
            return self.projection
        weights = column_weights(table, scaling or self.params.scaling)
        return diags_array(np.ones(table.shape[1]) if weights is None else weights)

    def scaling_note(self, table: np.ndarray, scaling: Scaling | None = None) -> str | None:
        """Return a note for the user on how this table's columns are weighted, if one is needed."""
        if self._projects(table):
            return None if self.columns else BY_POSITION
        if self.projection is not None:
            return f"The model's projection needs {len(self.projection)} columns, so it is unused."
        if (scaling or self.params.scaling) == "auto" and column_weights(table, "auto") is not None:
            return "The columns' ranges differ widely, so each was standardised (--scaling)."
        return None

    def score_note(self, score: float | None) -> str | None:
        """Return a note if the critic predicts a low ARI for the clustering that it chose."""
        is_low = score is not None and score < LOW_SCORE and self.params.method == "neighbours"
        return WEAK_CLUSTERS if is_low else None

    @staticmethod
    def outlier_note(table: np.ndarray, names: Sequence[str]) -> str | None:
        """Return a note on the first column with values far outside its others, if there is one."""
        if not (found := outliers(table)).any():
            return None
        column = int(found.any(0).argmax())
        name = f"'{names[column]}'" if len(names) == table.shape[1] else column
        values = table[found[:, column], column]
        return (
            f"Column {name} has values far outside its others, such as {values[0]:g}, in "
            f"{len(values):,} of the rows. If they stand for missing values, empty those cells and "
            "use --skip-missing."
        )

    def _projects(self, table: np.ndarray) -> bool:
        return self.projection is not None and table.shape[1] == len(self.projection)

    def save(self, folder: str | Path) -> None:
        description: dict[str, Any] = {
            "algorithm": self.params.algorithm,
            "params": self.params.model_dump(),
        }
        description |= {"columns": self.columns} if self.columns else {}
        projection = {} if self.projection is None else {"projection": self.projection}
        write_model(Path(folder), description, weights_of(self.critic) | projection)

    @classmethod
    def from_stored(
        cls, params: C2MParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        weights = dict(weights)
        projection = weights.pop("projection", None)
        if projection is not None and not (projection.ndim == 2 and np.isfinite(projection).all()):
            raise InputError("its projection is not a matrix")
        columns = tuple(map(str, description.get("columns", ())))
        if columns and (projection is None or len(columns) != len(projection)):
            raise InputError("its columns are not those of its projection")
        return cls(params, CRITICS[params.method].restored(weights), projection, columns)

    def __repr__(self) -> str:
        return f"<c2m model, method {self.params.method}>"


@cache
def shipped() -> ClusterModel:
    """Load the model that ships with rayirl. All callers share one instance."""
    description, weights = read_model(SHIPPED)
    return ClusterModel.from_stored(C2MParams.parse(description["params"]), {}, weights, SHIPPED)


def _checked_labels(given: ArrayLike, rows: int) -> np.ndarray:
    """Check that there is one label per row, and return the labels as strings."""
    labels = np.asarray(given)
    if labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"give a label for each of the {rows:,} rows; got shape {labels.shape}.")
    return labels.ravel().astype(str)
