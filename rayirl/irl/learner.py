"""The parts that make the off-policy loop inverse RL: a learnt reward, and demonstrations."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn

from rayirl.agents.actor_critic import ActorCritic
from rayirl.agents.base_params import CallEnv
from rayirl.agents.collector import Rollout
from rayirl.agents.learner import Learner, LearnerFactory
from rayirl.agents.network import Network
from rayirl.agents.parallel import DataParallelGroup
from rayirl.agents.q_network import QNetwork
from rayirl.agents.replay import DemonstrationReplay, ReplayBuffer
from rayirl.agents.rewards import RewardSource
from rayirl.data.demos.fitting import EnvSpaces, check_actions, fit_to_env
from rayirl.data.demos.source import read_demos
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Reward, reward_weights
from rayirl.envs.solvable import find_mdp
from rayirl.envs.transitions import Transitions
from rayirl.envs.wrapping import is_masked
from rayirl.io.storage import Arrays, State
from rayirl.irl.auxiliary import CloningLoss, MarginLoss, uniform_index
from rayirl.irl.centring import Centring, needs_centring
from rayirl.irl.expert import ExpertTransitions
from rayirl.irl.holdout import held_out
from rayirl.irl.losses import gradient_penalty
from rayirl.irl.network import RewardNetwork, scalar_mlp
from rayirl.irl.objectives import RewardBatch
from rayirl.irl.params import IRLParams
from rayirl.nn.adam import Adam
from rayirl.nn.weights import load_weights, seeded, weights_of


def learner_factory(params: IRLParams, demos: Any, call_env: CallEnv) -> LearnerFactory:
    """Read the demonstrations, fit them to the env, and return what builds a learner on them."""
    env = call_env(EnvSpaces.of)
    encoding, actions = Encoding.of(env.observation_space), Actions.of(env.action_space)
    demos = fit_to_env(read_demos(demos), env)
    check_actions(demos, actions)
    has_masks = call_env(is_masked)
    mdp = call_env(find_mdp) if has_masks or not demos.has_next_obs.all() else None
    expert = ExpertTransitions.of(demos, encoding, actions, mdp, has_masks).for_reward(
        params.reward_objective().inputs, held_out(demos.episode, params.holdout)
    )

    def build(network: Network, seed: int, group: DataParallelGroup) -> Learner:
        steps = expert.map(partial(torch.tensor, device=network.device))
        network.normalizer.update(steps.obs)
        rewards = RewardLearner(steps, actions, network, params, seed)
        learner = partial(Learner, network, params.agent_params(actions), seed, group, rewards)
        if isinstance(network, QNetwork):
            return learner(MarginLoss(steps, network, params))
        assert isinstance(network, ActorCritic)
        count = math.ceil(params.demo_ratio * params.batch_size / group.size)
        replay = (
            DemonstrationReplay(steps, count, params.gamma, params.demo_start) if count else None
        )
        return learner(CloningLoss(steps, network, params), replay)

    return build


class RewardLearner(RewardSource):
    """Trains a reward network on expert and replayed transitions, by the params' `Objective`.

    Rewards are computed when transitions are sampled, so old ones get the newest reward. All
    learners of a group sample alike, so their reward networks agree.
    """

    def __init__(
        self,
        expert: Transitions[Tensor],
        actions: Actions,
        q_network: Network,
        params: IRLParams,
        seed: int,
    ) -> None:
        self.expert, self.q_network, self.params = expert, q_network, params
        self.objective, encoding = params.reward_objective(), q_network.encoding
        objective, hidden = self.objective, params.reward_hidden
        with seeded(seed):
            self.network = RewardNetwork(encoding, actions, objective.inputs, hidden, params.gamma)
            self.potential = scalar_mlp(encoding.features, hidden) if objective.shaped else None
        self.networks = nn.ModuleDict({"reward": self.network, "potential": self.potential})  # type: ignore[dict-item]
        self.optimizer = Adam(self.networks.to(q_network.device).parameters())
        self.network.normalizer.update(expert.obs)
        is_centred = needs_centring(expert, params.gamma, self.objective.centred_within)
        self.centring = Centring(self.network, expert) if is_centred else None
        self.is_warm = False

    def __call__(self, transitions: Transitions[Tensor]) -> Tensor:
        return self.network.rewards(transitions)

    def max_abs_return(self, rollout: Rollout) -> float:
        return 1 / (1 - self.params.gamma)

    def return_range(self, replay: ReplayBuffer) -> tuple[float, float]:
        return -1 / (1 - self.params.gamma), 1 / (1 - self.params.gamma)

    def observe(self, transitions: Transitions[Tensor], updates: int) -> Transitions[Tensor]:
        """Return the transitions without the env's reward, which training must not see."""
        # Once the reward is trained its normaliser is frozen, or its meaning would drift.
        if not (updates or self.is_warm):
            self.network.normalizer.update(transitions.next_obs)
        return replace(transitions, reward=None)

    def update(
        self, replay: ReplayBuffer, updates: range, env_steps: int, generator: Generator
    ) -> None:
        params, half = self.params, math.ceil(self.params.reward_batch_size / 2)
        every = params.updates_per_reward
        # These reward steps all run first. The agent's updates then share one fixed reward.
        for _ in range(updates.stop // every - updates.start // every):
            parts = [
                replay.uniform(half, generator, newest=params.recent_steps),
                # Old transitions keep penalising the mistakes that the agent has stopped making.
                replay.uniform(half, generator),
                self.expert[uniform_index(self.expert, 2 * half, generator)],
            ]
            lr = params.reward_lr * params.learning_rate(env_steps) / params.lr
            steps = Transitions.join(parts, torch.cat)
            self.optimizer.minimize(self.loss(steps) + self._penalty(steps, generator), lr)
        if self.centring:
            self.centring.update()

    def loss(self, steps: Transitions[Tensor]) -> Tensor:
        """Return the objective on the agent's transitions followed by as many of the expert's."""
        return self.objective.loss(RewardBatch(steps, self.network, self.q_network, self.potential))

    def _penalty(self, steps: Transitions[Tensor], generator: Generator) -> Tensor | float:
        """Return the weighted gradient penalty, between the agent's and the expert's inputs."""
        if not (weight := self.params.gradient_penalty):
            return 0.0
        agent, expert = self.network.features(steps).chunk(2)
        fraction = torch.rand(len(agent), 1, generator=generator).to(agent.device)
        # The terminated flag is exempt, or ending an episode could cost little more than a step.
        between, flag = agent.lerp(expert, fraction).tensor_split([-1], 1)
        layers = self.network.layers
        return weight * gradient_penalty(lambda x: layers(torch.cat([x, flag], 1)), between)

    def warm_start(self, weights: Arrays) -> None:
        self.is_warm = True
        self.network.load(reward_weights(weights))

    def export(self) -> Reward:
        return self.network.export()

    def state(self) -> State:
        return {"weights": weights_of(self.networks), "optimizer": self.optimizer.state()}

    def restore(self, state: State, updates: int) -> None:
        load_weights(self.networks, state["weights"])
        self.optimizer.restore(state["optimizer"])
        if self.centring and updates:
            self.centring.update()
