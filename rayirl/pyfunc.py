"""Stored models as MLflow models. Their MLmodel files name this module, so it keeps its name."""

from pathlib import Path
from typing import Any

import numpy as np

from rayirl.core.model import Model
from rayirl.service.models import load


class Predictor:
    """An MLflow pyfunc model: an action for each observation, or a cluster label for each row."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def get_raw_model(self) -> Model:
        return self.model

    def predict(self, model_input: Any, params: Any = None) -> np.ndarray:
        return self.model.predict(model_input)


def _load_pyfunc(path: str) -> Predictor:
    """Load a model for MLflow, which calls this function by name."""
    return Predictor(load(Path(path)))
