"""What keeps an accelerator busy: random numbers drawn on it, and few transfers to the host."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

CPU = torch.device("cpu")


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch within the block, on the CPU and `device`, and then restore the caller's state."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def draw(
    sample: Callable[..., Tensor], *args: Any, generator: Generator, device: torch.device
) -> Tensor:
    """Call a sampler such as `torch.rand` on `device`.

    `generator` is on the CPU, so that a checkpoint can move between devices. For another device it
    gives only a seed.
    """
    if device.type == "cpu":
        return sample(*args, generator=generator)
    with seeded(int(torch.randint(2**62, (), generator=generator)), device):
        return sample(*args, device=device)


def to_host(*groups: Mapping[str, Tensor]) -> list[dict[str, np.ndarray]]:
    """Return a copy of each group of tensors as arrays. All on a device share one transfer."""
    tensors = [tensor.detach() for group in groups for tensor in group.values()]
    if remote := [x.contiguous().view(-1).view(torch.uint8) for x in tensors if not x.is_cpu]:
        parts = iter(torch.cat(remote).cpu().split([len(part) for part in remote]))
        tensors = [
            x if x.is_cpu else next(parts).clone().view(x.dtype).view(x.shape) for x in tensors
        ]
    arrays = (tensor.numpy().copy() for tensor in tensors)
    return [{name: next(arrays) for name in group} for group in groups]


def free_memory(device: torch.device) -> float:
    """Return the bytes that are free on a GPU, or infinity for any other device."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf
