"""Stored models as MLflow models. Their MLmodel files name this module, so it keeps its name."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rayirl.core.model import Model
from rayirl.core.requests import read_request
from rayirl.errors import InputError
from rayirl.io import fs, storage
from rayirl.service.mirroring.packaging import CODE
from rayirl.service.models import load

if TYPE_CHECKING:
    from rayirl.agents.model import ReturnModel


class Predictor:
    """An MLflow pyfunc model: an action for each observation, or a cluster label for each row."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def get_raw_model(self) -> Model:
        return self.model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Return an array of results, or with the param `quantiles`, a dict of two arrays."""
        if not (params and self.model.can("predict_returns")):
            return self.model.predict(model_input)
        model = _with_risk(self.model, params.get("risk"), params.get("risk_level"))
        if levels := params.get("quantiles"):
            return _with_quantiles(model, model_input, levels)
        return model.predict(model_input)


@lru_cache(8)
def _with_risk(model: "ReturnModel", risk: str | None, level: float | None) -> "ReturnModel":
    """Return the model, or a copy that acts by another measure or at another level."""
    if risk in (None, model.params.risk) and level is None:
        return model
    return model.with_risk(risk or model.params.risk, level)


def _with_quantiles(model: "ReturnModel", inputs: Any, levels: Sequence[float]) -> dict[str, Any]:
    """Return each observation's `action`, and the `quantiles` [B, levels] of its return."""
    import torch

    if not model.is_distributional:
        raise InputError(
            "this model predicts only a mean. For quantiles, train flow_dqn or flow_sac."
        )
    if not all(level is not None and 1e-6 <= level <= 1 - 1e-6 for level in levels):
        raise InputError(f"quantiles takes levels between 0 and 1: 0.05 is 5%. Got {levels}.")
    observations, _ = read_request(inputs, model.encoding, model.needs_mask)
    z = model.returns_batch(observations, cast(Any, action := model.predict(inputs)))
    return {"action": action, "quantiles": z.quantiles(torch.tensor(levels)).T.numpy()}


def _load_pyfunc(path: str) -> Predictor:
    """Load a model for MLflow, which calls this function by name.

    The user's class is trusted, since loading any MLflow model runs the code that it names.
    """
    folder = Path(path).absolute()
    return Predictor(_load_with_code(folder) if (folder / CODE).is_dir() else load(folder, True))


def _load_with_code(folder: Path) -> Model:
    """Load a model with the copy of the user's modules in its folder, not with the originals."""
    description = storage.read_json(folder / storage.MODEL_FILE)
    env = description["env"]
    with tempfile.TemporaryDirectory() as scratch:
        fs.copy(folder, copy := Path(scratch))
        moved = env | {"folder": str(folder / CODE)}
        storage.write_json(copy / storage.MODEL_FILE, description | {"env": moved})
        model = load(copy, trust=True)
    model.env = model.env.model_copy(update={"folder": env["folder"]})
    return model
