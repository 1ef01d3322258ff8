"""Every method by name. The service knows methods only through this table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from rayirl.agents.params import HEAD_PARAMS
from rayirl.c2m.params import C2MParams
from rayirl.cameo.params import CameoParams
from rayirl.core.trial import Reservation, Resources
from rayirl.errors import InputError, suggest
from rayirl.irl import params as irl
from rayirl.utils.settings import MethodParams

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
    proxy_metrics: Mapping[str, str] = field(default_factory=dict)
    """For scores that come only at the end, what foretells them on the way."""


_Q_SCORES: dict[str, Mode] = {
    "eval/return_mean": "max",
    "eval/return_std": "min",
    "eval/length_mean": "max",
    "eval/cvar": "max",
    "eval/learnt_return": "max",
    "eval/calibration_error": "min",
    "train/return_mean": "max",
    "train/loss": "min",
    "truth/w1": "min",
    "truth/q_error": "min",
    "truth/policy_value": "max",
}


def _q_learning(params: type[MethodParams]) -> Method:
    training = "rayirl.algorithms.q_learning:QTraining"
    model, uses = "rayirl.agents.model:ReturnModel", frozenset({"gpus", "env_runners", "learners"})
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
    proxy_metrics={"set/policies": "search/behaviours", "eval/return_mean": "search/best_return"},
)


_CLONE_SCORES: dict[str, Mode] = {
    "eval/return_mean": "max",
    "eval/return_std": "min",
    "eval/length_mean": "max",
    "irl/log_likelihood": "max",
    "irl/state_distance": "min",
    "irl/normalised_return": "max",
    "irl/agreement": "max",
    "train/loss": "min",
}
_REWARD_SCORES: dict[str, Mode] = _CLONE_SCORES | {
    "irl/replanned_return": "max",
    "irl/transferred_return": "max",
    "irl/rank": "max",
    "irl/epic": "min",
    "irl/starc": "min",
}


def _imitating(params: type[MethodParams]) -> Method:
    return replace(
        _q_learning(params),
        training="rayirl.algorithms.irl:IRLTraining",
        model="rayirl.irl.model:IRLModel",
        scores=_REWARD_SCORES,
    )


def _offline(params: type[MethodParams], scores: Mapping[str, Mode]) -> Method:
    training = "rayirl.algorithms.offline_irl:OfflineTraining"
    model = "rayirl.irl.model:PolicyModel"
    return Method(params, training, model, scores, Reservation.alone, frozenset(), episodes=100)


_C2M = Method(
    C2MParams,
    "rayirl.algorithms.c2m:C2MTraining",
    "rayirl.c2m.model:ClusterModel",
    {
        "eval/accuracy": "max",
        "eval/nmi": "max",
        "eval/ari": "max",
        "eval/spearman": "min",
        "train/loss": "min",
    },
    Reservation.alone,
    frozenset(),
    episodes=30,
)

METHODS = {
    method.params.algorithm: method
    for method in [
        *map(_q_learning, HEAD_PARAMS.values()),
        _CAMEO,
        _imitating(irl.DistIRLParams),
        _imitating(irl.GCLParams),
        _imitating(irl.GAILParams),
        _imitating(irl.AIRLParams),
        _imitating(irl.WAILParams),
        _offline(irl.CloningParams, _CLONE_SCORES),
        _offline(irl.MaxEntParams, _REWARD_SCORES),
        _C2M,
    ]
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"unknown algorithm '{name}'. {suggest(name, METHODS)}")
    return METHODS[name]
