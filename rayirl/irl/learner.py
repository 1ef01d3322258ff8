"""The parts that make the off-policy loop inverse RL: a learnt reward, and demonstrations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rayirl.agents.actor_critic import ActorCritic
from rayirl.agents.base_params import CallEnv
from rayirl.agents.learner import Learner, LearnerFactory
from rayirl.agents.network import Network
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.q_network import QNetwork
from rayirl.agents.replay import DemonstrationReplay
from rayirl.data.demos.fitting import EnvSpaces, check_actions, fit_to_env
from rayirl.data.demos.source import read_demos
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.feature_names import selected_features
from rayirl.envs.solvable import find_mdp
from rayirl.envs.wrapping import is_masked
from rayirl.irl.auxiliary import CloningLoss, MarginLoss
from rayirl.irl.compiled_reward import CompiledRewardLearner
from rayirl.irl.expected_outcomes import (
    MAX_FEATURES,
    PlannedRewardLearner,
    SuccessorRewardLearner,
    Table,
)
from rayirl.irl.expert import ExpertTransitions
from rayirl.irl.holdout import held_out
from rayirl.irl.meta import MetaRewardLearner
from rayirl.irl.meta_params import MetaIRLParams
from rayirl.irl.params import IRLParams
from rayirl.irl.reward_learner import RewardLearner
from rayirl.irl.risk_learner import RiskFittingLearner
from rayirl.returns.planning import can_plan


def learner_factory(params: IRLParams, demos: Any, call_env: CallEnv) -> LearnerFactory:
    """Read the demonstrations, fit them to the env, and return what builds a learner on them."""
    env = call_env(EnvSpaces.of)
    encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
    demos = fit_to_env(read_demos(demos), env)
    check_actions(demos, actions)
    if user := params.needs_actions():
        demos.require_actions(user)
    has_masks, objective = call_env(is_masked), params.reward_objective()
    needs_mdp = has_masks or not demos.has_next_obs.all()
    needs_mdp |= params.fits_risk_level or params.uses_expected_outcomes
    mdp = call_env(find_mdp) if needs_mdp else None
    demonstrated = ExpertTransitions.of(demos, encoding, actions, mdp, has_masks)
    is_held_out = held_out(demos.episode, params.holdout)
    choices = demonstrated.steps[~is_held_out]
    is_known = params.is_reward_known
    expert = choices if is_known else demonstrated.for_reward(objective.inputs, is_held_out)
    features = selected_features(encoding, demos.feature_names, params.reward_features)
    table = mdp if mdp and can_plan(mdp[0]) else None
    has_choices = bool(actions.count) and demos.has_actions
    make_rewards = _reward_learner(params, table, encoding, has_choices)
    has_actions = demos.has_actions

    def build(network: Network, seed: int, group: DataParallelGroup) -> Learner:
        steps = expert.map(partial(torch.tensor, device=network.device))
        network.normalizer.update(steps.obs)
        rewards = (
            None if is_known else make_rewards(steps, actions, network, params, seed, features)
        )
        parts = network, params.agent_params(actions), seed, group, rewards
        if params.fits_risk_level:
            return RiskFittingLearner(*parts, expert=choices, table=table)
        if not has_actions:
            return Learner(*parts)
        if isinstance(network, QNetwork):
            return Learner(*parts, MarginLoss(steps, network, params))
        assert isinstance(network, ActorCritic)
        count = math.ceil(params.demo_ratio * params.batch_size / group.size)
        replay = DemonstrationReplay(steps, count, params.gamma, params.demo_start)
        return Learner(*parts, CloningLoss(steps, network, params), replay if count else None)

    return build


def _reward_learner(
    params: IRLParams, table: Table | None, encoding: Encoding, has_choices: bool
) -> Callable[..., RewardLearner]:
    """Return what trains the reward. Expected outcomes need discrete, demonstrated actions."""
    if isinstance(params, MetaIRLParams):
        has_planner = has_choices and params.risk == "mean"
        return partial(MetaRewardLearner, temperature=params.temperature if has_planner else None)
    if params.uses_expected_outcomes and has_choices:
        if table and params.risk in ("mean", "cvar"):
            return partial(PlannedRewardLearner, table=table)
        if not params.reward_hidden and params.risk == "mean" and encoding.features <= MAX_FEATURES:
            return SuccessorRewardLearner
    return CompiledRewardLearner if params.reward_objective().gradient else RewardLearner
