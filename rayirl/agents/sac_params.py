"""The params of the soft actor-critic algorithms, which take Box actions."""

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from rayirl.agents.base_params import (
    BatchSize,
    EnvCount,
    NStep,
    OffPolicyParams,
    Rate,
    StepsPerRound,
    StepsPerUpdate,
)
from rayirl.agents.head_params import FlowHead, QuantileHead, ScalarHead
from rayirl.core.catalogue import Q_LEARNER_OF
from rayirl.core.params import Env
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Fraction, Real

if TYPE_CHECKING:
    from rayirl.agents.network import Network
    from rayirl.agents.parallel import DataParallelGroup
    from rayirl.agents.policies import BehaviourPolicy
    from rayirl.agents.update import AuxiliaryLoss, Update

MAX_ACTION_ENTRIES = 1_000


class ActorCriticParams(OffPolicyParams):
    lr: Rate = 2e-3
    """Adam's initial learning rate, for the critics, the actor and the temperature."""
    lr_final_share: Fraction = 0.1
    """The learning rate falls linearly to this fraction of `lr` over `schedule_steps`."""
    batch_size: BatchSize = 128
    """Transitions per gradient update, over all learners."""
    steps_per_update: StepsPerUpdate = 4
    """Env steps per gradient update of the critics."""
    steps_per_round: StepsPerRound = 64
    """Env steps, over all envs, that are collected before the updates for them are made."""
    num_envs_per_env_runner: EnvCount = 4
    """Copies of the env that are stepped side by side in training."""
    n_step: NStep = 3
    """Steps of real rewards before the critics' bootstrap. Fitted evaluation always takes one."""
    target_every: Count = 8
    """The critics' updates between those of the target networks."""
    critics: Annotated[Count, Field(le=10)] = 1
    """With several, the one with the lowest value gives the target, against overestimation."""
    tau: Rate = 0.04
    """The rate of Polyak averaging into the target networks, per update of the critics."""
    actor_every: Count = 2
    """The critics' updates for each update of the actor."""
    target_entropy: Annotated[Real, Field(ge=-10, le=0.6)] = -0.5
    """The policy's entropy per entry of an action scaled to [-1, 1]. Uniform noise has 0.69."""

    distributional_algorithms = "flow_sac or qr_sac"
    network_params = OffPolicyParams.network_params | {"critics"}

    @classmethod
    def defaults_for_dataset(cls, env: Env) -> dict[str, Any]:
        return OffPolicyParams.defaults_for_dataset(env) | {"critics": 2}

    def build_network(self, encoding: Encoding, actions: Actions) -> "Network":
        from rayirl.agents.actor_critic import ActorCritic

        return ActorCritic(encoding, actions, self)

    def build_update(
        self, network: Any, group: "DataParallelGroup", auxiliary_loss: "AuxiliaryLoss | None"
    ) -> "Update":
        from rayirl.agents.sac_update import SACUpdate

        return SACUpdate(network, self, group, auxiliary_loss)

    def behaviour_policy(self, actions: Actions, envs: int) -> "BehaviourPolicy":
        from rayirl.agents.policies import SquashedGaussian

        return SquashedGaussian(envs, actions.columns)

    def check_spaces(self, observations: Any, actions: Any) -> None:
        described = Actions.of(actions)
        if described.count:
            raise InputError(
                f"the env's actions are discrete ({actions}), and {self.algorithm} needs a Box. "
                f"Use {Q_LEARNER_OF.get(self.algorithm, 'flow_dqn')}."
            )
        if described.columns > MAX_ACTION_ENTRIES:
            raise InputError(
                f"the env's actions have {described.columns:,} entries, and the limit is "
                f"{MAX_ACTION_ENTRIES:,}."
            )
        if (is_unbounded := ~np.isfinite(described.limits).all(0)).any():
            raise InputError(
                f"entry {is_unbounded.argmax()} of the env's actions is unbounded ({actions}), and "
                "the policy needs a range to explore. Remove any ClipAction wrapper, or give "
                "bounds with the wrapper {rayirl.envs.wrappers:BoundAction: {low: -1, high: 1}}."
            )


class FlowSACParams(FlowHead, ActorCriticParams):
    algorithm = "flow_sac"
    network_params = ActorCriticParams.network_params | FlowHead.network_params


class QRSACParams(QuantileHead, ActorCriticParams):
    algorithm = "qr_sac"
    network_params = ActorCriticParams.network_params | QuantileHead.network_params


class SACParams(ScalarHead, ActorCriticParams):
    algorithm = "sac"
    network_params = ActorCriticParams.network_params
