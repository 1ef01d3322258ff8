"""Distributional reinforcement-learning experiments on Ray, mirrored to MLflow.

Importing this registers the `rayirl/...` envs with Gymnasium. It imports no torch, Ray or MLflow.
"""

import rayirl.utils.interrupts

# isort: split
from importlib import import_module
from typing import TYPE_CHECKING, Any

import rayirl.envs
import rayirl.utils.moved  # noqa: F401
from rayirl.errors import Halted, InputError
from rayirl.service.models import LearntReward, load
from rayirl.service.records.results import SweepResult, TrialResult
from rayirl.service.sweep import resume, run
from rayirl.version import __version__

if TYPE_CHECKING:
    from rayirl.baselines.contract import check_baseline
    from rayirl.baselines.protocol import Baseline
    from rayirl.data.demos.source import read_demos
    from rayirl.estimator import Critic2Metric

__all__ = [
    "Baseline",
    "Critic2Metric",
    "Halted",
    "InputError",
    "LearntReward",
    "SweepResult",
    "TrialResult",
    "__version__",
    "check_baseline",
    "load",
    "read_demos",
    "resume",
    "run",
]


_HEAVY = {
    "Baseline": "rayirl.baselines.protocol",
    "Critic2Metric": "rayirl.estimator",
    "check_baseline": "rayirl.baselines.contract",
    "read_demos": "rayirl.data.demos.source",
}


def __getattr__(name: str) -> Any:
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HEAVY[name]), name)
