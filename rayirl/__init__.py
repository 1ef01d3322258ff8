"""Distributional reinforcement-learning experiments on Ray, mirrored to MLflow.

Importing this registers the `rayirl/...` envs with Gymnasium. It imports no torch, Ray or MLflow.
"""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import rayirl.envs  # noqa: F401
from rayirl.errors import InputError
from rayirl.service.models import LearntReward, load
from rayirl.service.results import SweepResult, TrialResult
from rayirl.service.sweep import run

if TYPE_CHECKING:
    from rayirl.demos.source import read_demos

__version__ = version("rayirl")
__all__ = ["InputError", "LearntReward", "SweepResult", "TrialResult", "load", "read_demos", "run"]


def __getattr__(name: str) -> Any:
    if name != "read_demos":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rayirl.demos.source import read_demos  # It brings pandas and pyarrow.

    return read_demos
