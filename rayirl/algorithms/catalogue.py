"""Every method by name. The service knows methods only through this table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rayirl.errors import InputError, suggest
from rayirl.returns.params import FlowParams
from rayirl.settings import MethodParams

Mode = Literal["max", "min"]


@dataclass(frozen=True)
class Method:
    """`training` and `model` name their classes as `module:Class`, to be imported when needed."""

    params: type[MethodParams]
    training: str
    model: str
    scores: Mapping[str, Mode]
    """Metrics that can rank trials, each with its better direction. The first is the default."""


_Q_SCORES: dict[str, Mode] = {
    "eval/return_mean": "max",
    "eval/return_std": "min",
    "eval/length_mean": "max",
    "eval/calibration_error": "min",
    "train/return_mean": "max",
    "train/loss": "min",
    "truth/w1": "min",
    "truth/q_error": "min",
    "truth/policy_value": "max",
}


def _q_learning(params: type[MethodParams]) -> Method:
    training = "rayirl.algorithms.q_learning.training:QTraining"
    return Method(params, training, "rayirl.returns.model:ReturnModel", _Q_SCORES)


METHODS = {method.params.algorithm: method for method in [_q_learning(FlowParams)]}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"unknown algorithm '{name}'. {suggest(name, METHODS)}")
    return METHODS[name]
