"""Critic2Metric as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import check_is_fitted, validate_data

from rayirl.c2m.params import Scaling
from rayirl.service.models import load_clusterer


class Critic2Metric(ClusterMixin, BaseEstimator):
    """Find clusters and their number with a learnt critic. `fit` sets `labels_` and `n_clusters_`.

    `model` is a c2m model or anything that `rayirl.load` takes; by default the shipped model.
    `n_clusters` is the number of clusters, if known. `scaling` is auto, standard or none.
    """

    def __init__(
        self, model: Any = None, n_clusters: int | None = None, scaling: Scaling | None = None
    ) -> None:
        self.model, self.n_clusters, self.scaling = model, n_clusters, scaling

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        table = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        model = load_clusterer(self.model).for_frame(X)
        self.labels_ = model.cluster(table, self.n_clusters, self.scaling)
        self.n_clusters_ = int(self.labels_.max() + 1)
        self.middle_, self.view_ = table.mean(0), model.linear_map(table, self.scaling)
        points = (table - self.middle_) @ self.view_
        self.nearest_ = KNeighborsClassifier(1).fit(points, self.labels_)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return, for each row of `X`, the cluster of the nearest fitted row."""
        check_is_fitted(self)
        table = validate_data(self, X, reset=False)
        return self.nearest_.predict((table - self.middle_) @ self.view_)
