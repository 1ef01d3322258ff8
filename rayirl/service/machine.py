"""The CPUs, GPUs and package versions of this machine."""

import os
import time
from contextlib import suppress
from importlib.metadata import version
from platform import python_version

import psutil

from rayirl.version import __version__

PACKAGES = ("ray", "torch", "gymnasium", "numpy", "mlflow")
_children_seconds = 0.0


def cpu_count() -> int:
    """Return how many CPUs this process may use, given its affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def versions() -> dict[str, str]:
    ours = {"python": python_version(), "rayirl": __version__}
    return ours | {name: version(name) for name in PACKAGES}


def version_mismatches(others: dict[str, str]) -> list[tuple[str, str, str]]:
    """Return (name, our version, the other version) for each package whose versions differ.

    Anything after a `+` is ignored, since only that tells torch's CPU and CUDA builds apart.
    """
    return [
        (name, own, others[name])
        for name, own in versions().items()
        if own.partition("+")[0] != others.get(name, own).partition("+")[0]
    ]


def cpu_seconds() -> float:
    """Return the CPU time that this process and its children, such as a simulator, have used."""
    global _children_seconds
    total = sum(os.times()[2:4])  # The children that have ended.
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    _children_seconds = max(total, _children_seconds)  # An orphan takes its time with it.
    return time.process_time() + _children_seconds
