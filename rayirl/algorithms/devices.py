"""The device on which a trial trains."""

import torch

from rayirl.core.resources import Resources
from rayirl.core.training import NO_GPU


def training_device(resources: Resources) -> str:
    """Return "cuda" if the trial has reserved a GPU and this process finds one, or else "cpu"."""
    return "cuda" if resources.gpus and torch.cuda.is_available() else "cpu"


def device_notes(resources: Resources, device: str) -> list[str]:
    """Return a note if the trial reserved a GPU, and yet trained on the CPU."""
    return [NO_GPU] if resources.gpus and device == "cpu" else []
