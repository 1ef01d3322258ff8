"""A network's weights as NumPy arrays, and back."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from rayirl.errors import InputError
from rayirl.io.storage import Arrays
from rayirl.nn.devices import seeded, to_host

Network = TypeVar("Network", bound=nn.Module)
Weight = TypeVar("Weight")

RENAMED = {
    r"unit$": "return_scale",
    r"boldness$": "exploration_coef",
    r"inputs\.": "normalizer.",
    r"convolutions\.": "encoder.",
    r"head\.(support|centred|embedding)": r"family.\1",
    r"doubt\.(\w+\.\d)\.0\.": r"ensemble.\1.",
    r"doubt\.(\w+\.\d)\.1\.": r"ensemble.\1.2.",
    r"usual_error$": "mean_error",
    r"network\.0\.(?=\d)": "mlp.",
    r"network\.1\.": "mlp.2.",
}
"""Patterns of the tensor names in older models and checkpoints, with their present names."""
_ANY_RENAMED = re.compile("|".join(RENAMED))


def with_current_names(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Return `weights` with any older tensor names replaced by the present ones."""

    def current(name: str) -> str:
        is_old = _ANY_RENAMED.search(name) and ".user_module." not in name
        for old, new in RENAMED.items() if is_old else ():
            name = re.sub(rf"\b{old}", new, name)
        return name

    return {current(name): value for name, value in weights.items()}


def weights_of(module: nn.Module) -> Arrays:
    return to_host(module.state_dict())[0]


def load_weights(module: nn.Module, weights: Arrays) -> None:
    # np.array copies: arrays that came through Ray are read-only.
    tensors = {name: torch.from_numpy(np.array(value)) for name, value in weights.items()}
    module.load_state_dict(with_current_names(tensors))


def restored(
    build: Callable[[], Network], weights: Arrays, runs_user_code: bool = False
) -> Network:
    """Build a network and load `weights` into it.

    Shapes are compared before anything is allocated, so a damaged file cannot fill the memory.
    That needs torch's meta device, on which the user's code may not run.
    """
    try:
        if not runs_user_code:
            with torch.device("meta"):
                shapes = {name: torch.empty(value.shape) for name, value in weights.items()}
                build().load_state_dict(with_current_names(shapes))
        with seeded(0):
            network = build()
        load_weights(network, weights)
    except RuntimeError:
        if runs_user_code:
            message = "the class no longer fits the model's weights. Put it back as it was."
            raise InputError(message, ("params", "encoder")) from None
        raise InputError("its weights do not fit its description") from None
    return network
