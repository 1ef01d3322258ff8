"""Reads observations and masks from a request to a served model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rayirl.envs.encoding import Encoding
from rayirl.envs.masks import KEY
from rayirl.errors import InputError

MASK_COLUMN = "mask"


def read_request(inputs: Any, encoding: Encoding, needs_mask: bool) -> tuple[list[Any], Any]:
    """Return B observations, and their masks if the request has a column for them.

    `inputs` is a list or an array of observations, a list of records, a table, or a dict of
    columns. A column holds one key of a Dict space, one entry, or whole observations.
    """
    inputs, keys = _unboxed(inputs), {part.path[0] for part in encoding.parts if part.path}
    rows = _records(inputs) if isinstance(inputs, Mapping) else inputs
    if not isinstance(rows, pd.DataFrame):
        rows = _unboxed(_listed(rows))
        if not (rows and all(isinstance(row, Mapping) for row in rows)):
            return rows, None
        rows = pd.DataFrame(rows, dtype=object)
    masks = None
    for name in [MASK_COLUMN, KEY] if needs_mask else [MASK_COLUMN]:
        if name in rows and name not in keys and rows[name].map(_is_array).any():
            masks, rows = rows[name].tolist(), rows.drop(columns=name)
    is_whole = rows.shape[1] == 1 and not keys & set(rows)
    if keys and not is_whole and (keys <= set(rows) or any(isinstance(x, str) for x in keys)):
        return rows.to_dict("records"), masks
    return list(rows.iloc[:, 0] if rows.shape[1] == 1 else rows.to_numpy()), masks


def _records(columns: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    """Turn a dict of columns, which may be such dicts too, into a dict for each row."""
    lists = [_records(x) if isinstance(x, Mapping) else _listed(x) for x in columns.values()]
    if len(set(map(len, lists))) > 1:
        lengths = ", ".join(f"{name} has {len(x)}" for name, x in zip(columns, lists, strict=True))
        raise InputError(f"give each key one value for each observation: {lengths}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def _listed(values: Any) -> list[Any]:
    try:
        return list(values)
    except TypeError:
        raise InputError("give a list of observations, even if there is only one.") from None


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _unboxed(value: Any) -> Any:
    """Undo MLflow's server, which wraps each value of a dict in an array, even another dict."""
    if isinstance(value, np.ndarray) and not value.ndim:
        return value.item()
    if isinstance(value, Mapping):
        return {key: _unboxed(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return list(map(_unboxed, value))
    return value
