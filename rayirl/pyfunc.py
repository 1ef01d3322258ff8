"""Stored models as MLflow models. Their MLmodel files name this module, so it keeps its name."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayirl.service.models import is_critic, load


class Predictor:
    """Gives an action for each observation: a row of numbers, or an item of a list.

    A c2m model gives each row its cluster.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def get_raw_model(self) -> Any:
        return self.model

    def predict(self, model_input: Any, params: Any = None) -> np.ndarray:
        if is_critic(self.model):
            return np.asarray(self.model.cluster(model_input))
        return np.array(self.model.act_batch(_observations(model_input, _parts(self.model))))


def _load_pyfunc(path: str) -> Predictor:
    return Predictor(load(Path(path)))


def _parts(model: Any) -> list[tuple[int | str, ...]]:
    return [part.path for part in getattr(model, "architecture", model).encoding.parts]


def _observations(given: Any, paths: list[tuple[int | str, ...]]) -> list[Any]:
    """In a table, or a dict of columns, the keys of a Dict observation name the columns."""
    if isinstance(given, dict):
        given = pd.DataFrame({key: list(column) for key, column in given.items()})
    if not isinstance(given, pd.DataFrame):
        return list(given)
    if paths[0] and isinstance(paths[0][0], str):
        return list(given.to_dict("records"))
    return list(given.iloc[:, 0] if given.shape[1] == 1 else given.to_numpy())
