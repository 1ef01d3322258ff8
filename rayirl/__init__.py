"""Distributional reinforcement-learning experiments on Ray, mirrored to MLflow.

Importing this registers the `rayirl/...` envs with Gymnasium. It imports no torch, Ray or MLflow.
"""

from typing import TYPE_CHECKING, Any

import rayirl.envs  # noqa: F401
from rayirl.errors import Halted, InputError
from rayirl.service.models import LearntReward, load
from rayirl.service.results import SweepResult, TrialResult
from rayirl.service.sweep import resume, run
from rayirl.version import __version__

if TYPE_CHECKING:
    from rayirl.demos.source import read_demos

__all__ = [
    "Halted",
    "InputError",
    "LearntReward",
    "SweepResult",
    "TrialResult",
    "__version__",
    "load",
    "read_demos",
    "resume",
    "run",
]


def __getattr__(name: str) -> Any:
    if name != "read_demos":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rayirl.demos.source import read_demos  # It brings pandas and pyarrow.

    return read_demos
