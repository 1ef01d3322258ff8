"""Every algorithm, as one row. The service knows algorithms only through this table.

Rows name code as `module:Name`, which is imported when needed, so reading the table is quick.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal

from rayirl.core.inputs import DEMOS, DataInput
from rayirl.core.params import AlgorithmParams
from rayirl.core.resources import Reservation, Resources
from rayirl.core.stop import Clock
from rayirl.errors import InputError, suggest

Mode = Literal["max", "min"]
Capability = Literal["act", "predict_returns", "list_policies", "cluster"]


@dataclass(frozen=True)
class Starter:
    """The settings that `rayirl init` writes."""

    stop: str = "env_steps: 20000"
    params: Mapping[str, Any] = field(default_factory=dict)
    env: str = "CartPole-v1"
    expert: str = ""


@dataclass(frozen=True)
class AlgorithmSpec:
    params_class: str
    training: str
    """A `Training`, which runs a trial."""
    model: str
    """The `Model` that a trial exports."""
    capabilities: frozenset[Capability]
    """What that model can do."""
    scores: Mapping[str, Mode]
    """Metrics that can rank trials, each with its better direction. The first is the default."""
    env: Literal["required", "optional", "none"] = "required"
    data: DataInput | None = None
    needs_expert: bool = False
    """Whether it queries the experiment's `expert`."""
    clocks: tuple[Clock, ...] = ("env_steps", "updates")
    """The counts by which a trial can stop. The first shows its progress."""
    reserve: Callable[[Resources], Reservation] = Reservation.for_one_process
    resources: frozenset[str] = frozenset()
    """Which of `gpus`, `env_runners`, `learners` and `actors` it can use."""
    episodes: int = 100
    """The default of `evaluation.episodes`."""
    proxy_metrics: Mapping[str, str] = field(default_factory=dict)
    """For each score that is logged only at the end, a metric that tracks it during training."""
    summary_metrics: tuple[str, ...] = ("eval/return_mean",)
    """What the closing table shows beside the ranking's metric."""
    next_command: str = "rayirl evaluate {sweep}"
    starter: Starter = Starter()
    sample_env_starter: Starter | None = Starter(params={"gamma": 0.9})
    """For `rayirl init --sample-env`. None if the algorithm cannot run on that env."""
    rllib_name: str = ""
    """For the off-policy loop: the name of its class in `rayirl.algorithms`."""
    evaluator: str = ""
    """For the off-policy loop: what evaluates it, and chooses the model to export."""
    plug_in: str = ""
    """For an algorithm of the user's: its `module:Class`."""
    offline: Mapping[str, Any] | None = None
    """If it can train on a `dataset`: the fields that then differ."""
    multitask: Mapping[str, Any] | None = None
    """If it can learn from several `tasks`: the fields that then differ."""

    @property
    def step_name(self) -> str:
        """What the steps of its learning curves count."""
        return "env steps" if "env_steps" in self.clocks else "updates"

    @property
    def params(self) -> type[AlgorithmParams]:
        params = resolve_name(self.params_class)
        return _named(params, self.plug_in) if self.plug_in else params


@cache
def _named(params: Any, algorithm: str) -> Any:
    """Return a subclass of `params` for the algorithm of this name."""
    return type(
        params.__name__, (params,), {"__module__": params.__module__, "algorithm": algorithm}
    )


_EPISODE_SCORES: dict[str, Mode] = {
    "eval/return_mean": "max",
    "eval/return_std": "min",
    "eval/length_mean": "max",
}
_Q_SCORES: dict[str, Mode] = _EPISODE_SCORES | {
    "eval/cvar": "max",
    "eval/learnt_return": "max",
    "eval/calibration_error": "min",
    "train/return_mean": "max",
    "train/loss": "min",
    "truth/w1": "min",
    "truth/q_error": "min",
    "truth/policy_value": "max",
    "truth/cvar": "max",
}
_ONLINE_SCORES = {"train/return_mean", "eval/learnt_return", "truth/w1", "truth/q_error"}
_IMITATION_SCORES: dict[str, Mode] = _EPISODE_SCORES | {
    "irl/log_likelihood": "max",
    "irl/state_distance": "min",
    "irl/normalised_return": "max",
    "irl/agreement": "max",
    "train/loss": "min",
}
_REWARD_SCORES: dict[str, Mode] = _IMITATION_SCORES | {
    "irl/replanned_return": "max",
    "irl/transferred_return": "max",
    "irl/rank": "max",
    "irl/epic": "min",
    "irl/starc": "min",
}
_IMITATION_SUMMARY = ("eval/return_mean", "irl/log_likelihood", "irl/replanned_return")
_RISK_LEVEL = ("irl/risk_level", "irl/risk_level_low", "irl/risk_level_high")
OPE_SCORES: dict[str, Mode] = dict.fromkeys(["ope/value_low", "ope/value", "ope/cvar"], "max")
_OPE_PROXIES = dict.fromkeys(OPE_SCORES, "ope/value")


def _offline(scores: Mapping[str, Mode]) -> dict[str, Any]:
    """Return the fields of an algorithm that runs the off-policy loop on a dataset."""
    return {
        "training": "rayirl.algorithms.offline:OfflineTraining",
        "evaluator": "rayirl.evaluation.offline_evaluator:OfflineEvaluator",
        "scores": {name: mode for name, mode in scores.items() if name not in _ONLINE_SCORES},
        "proxy_metrics": _OPE_PROXIES | {"eval/calibration_error": "train/loss"},
        "env": "optional",
        "clocks": ("updates",),
        "reserve": Reservation.for_one_learner,
        "resources": frozenset({"gpus"}),
    }


def q_learning(params_class: str, rllib_name: str) -> AlgorithmSpec:
    """Return the row of an algorithm that runs the off-policy loop on the env's reward."""
    return AlgorithmSpec(
        params_class,
        training="rayirl.algorithms.rllib.training:RLlibTraining",
        model="rayirl.agents.model:ReturnModel",
        capabilities=frozenset({"act", "predict_returns"}),
        scores=_Q_SCORES,
        reserve=Reservation.for_learning,
        resources=frozenset({"gpus", "env_runners", "learners"}),
        summary_metrics=("eval/return_mean", "truth/w1", "truth/cvar", "truth/optimal_cvar"),
        rllib_name=rllib_name,
        evaluator="rayirl.evaluation.q_evaluator:QEvaluator",
        offline=_offline(OPE_SCORES | _Q_SCORES),
    )


def actor_critic(params_class: str, rllib_name: str) -> AlgorithmSpec:
    """Return the row of such an algorithm for Box actions."""
    scores = {name: mode for name, mode in _Q_SCORES.items() if not name.startswith("truth/")}
    return replace(
        q_learning(params_class, rllib_name),
        scores=scores,
        offline=_offline(OPE_SCORES | scores),
        proxy_metrics={"eval/calibration_error": "train/loss"},
        summary_metrics=("eval/return_mean",),
        starter=Starter(env="Pendulum-v1"),
        sample_env_starter=None,
    )


def inverse_rl(params_class: str, rllib_name: str) -> AlgorithmSpec:
    """Return the row of an algorithm that runs that loop on a reward learnt from demonstrations."""
    return replace(
        q_learning(params_class, rllib_name),
        scores=_REWARD_SCORES,
        data=DEMOS,
        summary_metrics=_IMITATION_SUMMARY + _RISK_LEVEL,
        starter=Starter(params={"gamma": 0.9}),
        evaluator="rayirl.irl.evaluator:InverseRLEvaluator",
        offline=None,
    )


_MULTITASK = {
    "training": "rayirl.algorithms.tasks:MultiTaskTraining",
    "reserve": Reservation.for_one_learner,
    "resources": frozenset({"gpus"}),
}

_BC = AlgorithmSpec(
    "rayirl.irl.demo_params:CloningParams",
    training="rayirl.algorithms.imitation:ImitationTraining",
    model="rayirl.irl.model:PolicyModel",
    capabilities=frozenset({"act"}),
    scores=_IMITATION_SCORES,
    env="optional",
    data=DEMOS,
    clocks=("updates", "env_steps"),
    summary_metrics=_IMITATION_SUMMARY,
    starter=Starter(params={"gamma": 0.9}),
    offline={"scores": OPE_SCORES | _IMITATION_SCORES, "proxy_metrics": _OPE_PROXIES},
)

_PLUG_IN = AlgorithmSpec(
    "rayirl.baselines.plug_in_params:PlugInParams",
    training="rayirl.algorithms.plug_in:PlugInTraining",
    model="rayirl.baselines.plug_in_model:PlugInModel",
    capabilities=frozenset({"act"}),
    scores=_EPISODE_SCORES | {"eval/cvar": "max", "eval/learnt_return": "max"},
    clocks=("env_steps",),
)


def _rllib(params_class: str, env: str = "CartPole-v1") -> AlgorithmSpec:
    """Return the row of one of RLlib's own algorithms. `rayirl init` writes `env` for it."""
    return replace(
        _PLUG_IN,
        params_class=f"rayirl.baselines.rllib_params:{params_class}",
        training="rayirl.algorithms.rllib.baseline:RLlibBaselineTraining",
        model="rayirl.baselines.rllib_policy:RLlibPolicy",
        reserve=Reservation.for_sampling,
        resources=frozenset({"env_runners"}),
        starter=Starter(env=env),
    )


HEADS = {
    "flow_dqn": q_learning("rayirl.agents.params:FlowParams", "FlowDQN"),
    "dqn": q_learning("rayirl.agents.params:DQNParams", "DQN"),
    "c51": q_learning("rayirl.agents.params:C51Params", "C51"),
    "qr_dqn": q_learning("rayirl.agents.params:QRParams", "QRDQN"),
    "iqn": q_learning("rayirl.agents.params:IQNParams", "IQN"),
}
"""Q-learning with each return family. Inverse RL can use any of these as its `head`."""

ACTOR_CRITICS = {
    "flow_sac": actor_critic("rayirl.agents.sac_params:FlowSACParams", "FlowSAC"),
    "qr_sac": actor_critic("rayirl.agents.sac_params:QRSACParams", "QRSAC"),
    "sac": actor_critic("rayirl.agents.sac_params:SACParams", "SAC"),
}
ACTOR_CRITIC_OF = {"flow_dqn": "flow_sac", "qr_dqn": "qr_sac", "dqn": "sac"}
Q_LEARNER_OF = {actor_critic: q_learner for q_learner, actor_critic in ACTOR_CRITIC_OF.items()}
"""The algorithms that share a return family, for Box and for discrete actions."""

ALGORITHMS = (
    HEADS
    | ACTOR_CRITICS
    | {
        "cameo": AlgorithmSpec(
            "rayirl.cameo.params:CameoParams",
            training="rayirl.algorithms.cameo:CameoTraining",
            model="rayirl.cameo.model:PolicySet",
            capabilities=frozenset({"act", "list_policies"}),
            scores=dict.fromkeys(
                ["set/policies", "search/behaviours", "search/best_return", "eval/return_mean"],
                "max",
            ),
            clocks=("env_steps",),
            reserve=Reservation.for_chains,
            resources=frozenset({"actors"}),
            episodes=20,
            proxy_metrics={
                "set/policies": "search/behaviours",
                "eval/return_mean": "search/best_return",
            },
            next_command="rayirl policies {sweep}",
            starter=Starter("env_steps: 1e7", {"success_return": 475}),
            sample_env_starter=Starter("env_steps: 5e5", {"success_return": 150}),
        ),
        "dist_irl": replace(
            inverse_rl("rayirl.irl.params:DistIRLParams", "DistIRL"),
            offline=_offline(_REWARD_SCORES | OPE_SCORES)
            | {"evaluator": "rayirl.irl.evaluator:OfflineInverseRLEvaluator"},
            multitask=_MULTITASK,
        ),
        "meta_irl": replace(
            inverse_rl("rayirl.irl.meta_params:MetaIRLParams", "MetaIRL"), multitask=_MULTITASK
        ),
        "gcl": inverse_rl("rayirl.irl.params:GCLParams", "GCL"),
        "gail": inverse_rl("rayirl.irl.params:GAILParams", "GAIL"),
        "airl": inverse_rl("rayirl.irl.params:AIRLParams", "AIRL"),
        "wail": inverse_rl("rayirl.irl.params:WAILParams", "WAIL"),
        "bc": _BC,
        "dagger": replace(
            _PLUG_IN,
            params_class="rayirl.irl.dagger_params:DAggerParams",
            training="rayirl.algorithms.dagger:DAggerTraining",
            model=_BC.model,
            scores={**_PLUG_IN.scores, "train/disagreement": "min", "train/loss": "min"},
            needs_expert=True,
            clocks=("env_steps", "updates"),
            summary_metrics=("eval/return_mean", "train/queries", "train/disagreement"),
            starter=Starter(expert="rayirl.envs.controllers:balance_pole"),
            sample_env_starter=None,
        ),
        "maxent_irl": replace(
            _BC,
            params_class="rayirl.irl.demo_params:MaxEntParams",
            scores=_REWARD_SCORES,
            env="required",
            offline=None,
            sample_env_starter=None,
        ),
        "c2m": AlgorithmSpec(
            "rayirl.c2m.params:C2MParams",
            training="rayirl.algorithms.c2m:C2MTraining",
            model="rayirl.c2m.model:ClusterModel",
            capabilities=frozenset({"cluster"}),
            scores={
                "eval/accuracy": "max",
                "eval/nmi": "max",
                "eval/ari": "max",
                "eval/spearman": "min",
                "train/loss": "min",
            },
            env="none",
            data=DataInput(("params", "train_data"), "rayirl.c2m.examples:training_data"),
            clocks=("updates", "env_steps"),
            episodes=30,
            next_command="rayirl c2m DATA --model {sweep}",
            starter=Starter("iterations: 8"),
            sample_env_starter=None,
        ),
        "rllib_ppo": _rllib("PPOParams"),
        "rllib_sac": _rllib("SACParams", "Pendulum-v1"),
        "rllib_dqn": _rllib("DQNParams"),
    }
)
ENTRY_POINT_GROUP = "rayirl.algorithms"
PLUG_IN_NAME = r"^\w+(\.\w+)*:\w+$"
SHIPPED_MODEL, SHIPPED_MODEL_LOADER = "rayirl/c2m", "rayirl.c2m.model:shipped"
"""The name of the trained model that comes with the package, and the function that loads it."""


def find_algorithm(name: str, offline: bool = False, multitask: bool = False) -> AlgorithmSpec:
    """Return the row of an algorithm of ours, or of a `module:Class`, which is not imported.

    If `offline`, it is the row for training on a dataset. If `multitask`, it is that for several
    tasks, where the algorithm has one.
    """
    if multitask:
        return replace(spec := find_algorithm(name), **spec.multitask or {})
    if offline:
        if (changes := (spec := find_algorithm(name)).offline) is None:
            able = ", ".join(each for each, row in ALGORITHMS.items() if row.offline)
            raise InputError(f"{name} cannot learn from a dataset. Use one of {able}.")
        return replace(spec, **changes)
    if re.fullmatch(PLUG_IN_NAME, name):
        return replace(_PLUG_IN, plug_in=name)
    if name not in ALGORITHMS:
        hint = f"{suggest(name, ALGORITHMS)} For one of your own, write module:Class."
        raise InputError(f"unknown algorithm '{name}'. {hint}")
    return ALGORITHMS[name]
