"""Every method by name. The service knows methods only through this table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from rayirl.algorithms.trial import Reservation, Resources
from rayirl.cameo.params import CameoParams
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
    reserve: Callable[[Resources], Reservation]
    resources: frozenset[str]
    """Those of `gpus`, `env_runners`, `learners` and `actors` that it can use."""
    episodes: int
    """The default of `evaluation.episodes`."""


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
    model, uses = "rayirl.returns.model:ReturnModel", frozenset({"gpus", "env_runners", "learners"})
    return Method(params, training, model, _Q_SCORES, Reservation.for_learning, uses, episodes=100)


_CAMEO = Method(
    CameoParams,
    "rayirl.algorithms.cameo:CameoTraining",
    "rayirl.cameo.model:PolicySet",
    dict.fromkeys(
        ["set/policies", "search/behaviours", "search/best_return", "eval/return_mean"], "max"
    ),
    Reservation.for_chains,
    frozenset({"actors"}),
    episodes=20,
)


METHODS = {method.params.algorithm: method for method in [_q_learning(FlowParams), _CAMEO]}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"unknown algorithm '{name}'. {suggest(name, METHODS)}")
    return METHODS[name]
