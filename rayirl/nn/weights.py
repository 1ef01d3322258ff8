"""A network's weights as NumPy arrays, and back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

from rayirl.errors import InputError
from rayirl.io.storage import Arrays

Network = TypeVar("Network", bound=nn.Module)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For a network's first weights. The caller's own random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def weights_of(module: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Arrays) -> None:
    # torch.tensor copies: arrays that came through Ray are read-only.
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


def restored(build: Callable[[], Network], weights: Arrays) -> Network:
    """Shapes are compared before anything is allocated, so a damaged file cannot fill memory."""
    try:
        with torch.device("meta"):
            build().load_state_dict({k: torch.empty(v.shape) for k, v in weights.items()})
    except RuntimeError:
        raise InputError("its weights do not fit its description") from None
    with seeded(0):
        network = build()
    load_weights(network, weights)
    return network
