"""The params that all algorithms with demonstrations share, and those of `bc` and `maxent_irl`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from gymnasium.spaces import Discrete
from pydantic import Field

from rayirl.agents.base_params import (
    BatchSize,
    DatasetParams,
    Rate,
    ScheduledParams,
    StepsPerUpdate,
    Widths,
)
from rayirl.core.inputs import TrainingData
from rayirl.core.params import Env
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.envs.wrapping import is_masked
from rayirl.errors import InputError
from rayirl.utils.settings import Positive, Real

if TYPE_CHECKING:
    from rayirl.irl.cloning import OfflineLearner
    from rayirl.irl.metrics import IRLMetrics

TABULAR_METRICS = ("irl/replanned_return", "irl/transferred_return", "irl/rank", "irl/agreement")
ACTION_METRICS = ("irl/log_likelihood", "irl/agreement")


class DemoParams(DatasetParams):
    gamma: Annotated[Real, Field(gt=0, le=0.999)] = 0.99
    """The discount factor, in training and in the exact returns of the evaluation."""
    holdout: Annotated[Real, Field(ge=0, le=0.5)] = 0.1
    """The fraction of the demonstrations, and of a dataset, that is held out to test on."""

    def why_not_logged(self, metric: str, env: Env | None) -> str | None:
        if env is None:
            is_logged = metric.startswith(("irl/log_likelihood", "train/", "ope/"))
            return None if is_logged else "it needs an env"
        if metric in TABULAR_METRICS and not find_mdp(env):
            return "it needs a transition table that no wrapper changes"
        return None

    def needs_actions(self) -> str:
        """Return what in these params needs the demonstrated actions, or "" if nothing does."""
        return self.algorithm

    def check_data(self, data: TrainingData, env: Env | None, metric: str) -> None:
        if user := self.needs_actions() or (metric if metric in ACTION_METRICS else ""):
            data.content.require_actions(user)
        if env and is_masked(env):  # This refuses a demonstration of an illegal action.
            from rayirl.irl.expert import ExpertTransitions

            spaces = Encoding.of(env.observation_space), Actions.of(env.action_space)
            ExpertTransitions.of(data.content, *spaces, find_mdp(env), is_masked=True)
        if (
            metric == "irl/normalised_return"
            and data.content.returns is None
            and not (env and find_mdp(env))
        ):
            raise InputError(
                "it needs rewards in the demonstrations, or an env with a transition table. "
                "Rank by irl/state_distance or eval/return_mean.",
                ("tune", "metric"),
            )


class OfflineParams(DemoParams, ScheduledParams):
    """An algorithm that learns without stepping an env."""

    lr: Rate = 1e-3
    """Adam's initial learning rate."""
    steps_per_update: StepsPerUpdate = 4
    """The env steps that an update counts as, so that `stop.env_steps` serves here too."""

    def env_steps_for(self, updates: int) -> int:
        return math.ceil(updates * self.steps_per_update)

    def learner(self, data: "IRLMetrics", seed: int) -> "OfflineLearner":
        raise NotImplementedError


class CloningParams(OfflineParams):
    algorithm = "bc"
    network_params = frozenset({"hidden"})

    hidden: Widths = (128, 128)
    """The widths of the hidden layers."""
    batch_size: BatchSize = 64
    """Demonstrated steps per update."""

    @classmethod
    def defaults_for_dataset(cls, env: Env) -> dict[str, Any]:
        return {"holdout": 0.2, "steps_per_update": 1}  # So that all curves count updates.

    def learner(self, data: "IRLMetrics", seed: int) -> "OfflineLearner":
        from rayirl.irl.cloning import Cloning

        return Cloning(data.trained_on, data.encoding, data.actions, self, seed)

    def check_spaces(self, observations: Any, actions: Any) -> None:
        Encoding.of(observations)
        Actions.of(actions)


class MaxEntParams(OfflineParams):
    algorithm = "maxent_irl"

    lr: Rate = 0.03
    """Adam's initial learning rate."""
    steps_per_update: StepsPerUpdate = 20
    """The env steps that an update counts as, so that `stop.env_steps` serves here too."""
    hidden: Widths = ()
    """The widths of the reward's hidden layers. With none, each state has a reward of its own."""
    temperature: Positive = 0.2
    """The expert is assumed to act by softmax(Q / temperature), for rewards within [-1, 1]."""

    def learner(self, data: "IRLMetrics", seed: int) -> "OfflineLearner":
        from rayirl.irl.maxent import MaxEnt

        return MaxEnt(data, self, seed)

    def check_trial(self, env_spec: EnvSpec, env: Env, actors: int) -> None:
        with env_spec.make() as new_env:
            if not (isinstance(new_env.observation_space, Discrete) and find_mdp(new_env)):
                raise InputError("it needs a transition table, as FrozenLake has. Use dist_irl.")
