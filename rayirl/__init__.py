"""Distributional reinforcement-learning experiments on Ray, mirrored to MLflow.

Importing this registers the `rayirl/...` envs with Gymnasium. It imports no torch, Ray or MLflow.
"""

from importlib.metadata import version

import rayirl.envs  # noqa: F401
from rayirl.errors import InputError
from rayirl.service.models import load
from rayirl.service.results import SweepResult, TrialResult
from rayirl.service.sweep import run

__version__ = version("rayirl")
__all__ = ["InputError", "SweepResult", "TrialResult", "load", "run"]
