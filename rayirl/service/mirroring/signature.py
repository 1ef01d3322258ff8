"""The signature of an MLflow model: its output and its params.

It declares no inputs. Under any input schema, MLflow refuses or silently cuts some of the lists,
arrays, tables and dtypes that `predict` takes, so the model checks its observations itself.
"""

from typing import Any

import numpy as np

from rayirl.core.catalogue import ALGORITHMS
from rayirl.envs.actions import Actions


def signature_of(description: dict[str, Any]) -> dict[str, Any] | None:
    """Return MLmodel's `signature` for a model with this model.json, if its output is known."""
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    spec = ALGORITHMS.get(description.get("algorithm", ""))
    capabilities = spec.capabilities if spec else frozenset()
    if "cluster" in capabilities:
        output = TensorSpec(np.dtype("int64"), (-1,), "cluster")
    elif stored := description.get("architecture", description).get("actions"):
        actions = Actions.parse(stored)
        output = TensorSpec(np.dtype(actions.dtype), (-1, *actions.shape), "action")
    else:
        return None
    params = [
        ParamSpec("risk", "string", None),
        ParamSpec("risk_level", "double", None),
        ParamSpec("quantiles", "double", [], (-1,)),
    ]
    schema: Any = ParamSchema(params) if "predict_returns" in capabilities else None
    return ModelSignature(outputs=Schema([output]), params=schema).to_dict()
