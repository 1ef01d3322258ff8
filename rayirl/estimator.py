"""Critic2Metric as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import check_is_fitted, validate_data

from rayirl.c2m.params import Scaling
from rayirl.service.models import load_clusterer


class Critic2Metric(ClusterMixin, BaseEstimator):
    """Finds clusters and their number. Fitting sets `labels_` and `n_clusters_`.

    `model` is a c2m model, or names one as for `rayirl.load`; by default the shipped one.
    `n_clusters` is their number, if known. `scaling` is auto, standard or none.
    """

    def __init__(
        self, model: Any = None, n_clusters: int | None = None, scaling: Scaling | None = None
    ) -> None:
        self.model, self.n_clusters, self.scaling = model, n_clusters, scaling

    def fit(self, X: Any, y: Any = None) -> Self:
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        model = load_clusterer(self.model)
        self.labels_ = model.cluster(X, self.n_clusters, self.scaling)
        self.n_clusters_ = int(self.labels_.max() + 1)
        self.middle_, self.view_ = X.mean(0), model.view(X, self.scaling)
        self.nearest_ = KNeighborsClassifier(1).fit((X - self.middle_) @ self.view_, self.labels_)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of the nearest row that was fitted."""
        check_is_fitted(self)
        return self.nearest_.predict(
            (validate_data(self, X, reset=False) - self.middle_) @ self.view_
        )
