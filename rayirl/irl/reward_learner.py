"""The reward source of inverse RL, which trains a reward network beside the agent."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Generator, Tensor, nn

from rayirl.agents.collector import Rollout
from rayirl.agents.network import Network
from rayirl.agents.replay import ReplayBuffer, rows_at, uniform_index
from rayirl.agents.rewards import RewardSource
from rayirl.envs.actions import Actions
from rayirl.envs.learnt_reward import Reward, reward_weights
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays, State
from rayirl.irl.centring import Centring, needs_centring
from rayirl.irl.losses import gradient_penalty
from rayirl.irl.network import RewardNetwork, scalar_mlp
from rayirl.irl.objectives import RewardBatch
from rayirl.irl.params import IRLParams
from rayirl.irl.windows import windows
from rayirl.nn.adam import Adam
from rayirl.nn.devices import draw, seeded
from rayirl.nn.weights import load_weights, weights_of


class RewardLearner(RewardSource):
    """Trains a reward network on expert and replayed transitions, by the params' `Objective`.

    Rewards are computed when transitions are sampled, so old ones get the newest reward. All
    learners of a group sample alike, so their reward networks agree.
    """

    uses_expected_outcomes = False

    def __init__(
        self,
        expert: Transitions[Tensor],
        actions: Actions,
        q_network: Network,
        params: IRLParams,
        seed: int,
        features: np.ndarray | None = None,
    ) -> None:
        """`features` [width] marks the entries of an observation that the reward may use."""
        self.expert, self.q_network, self.params, self.seed = expert, q_network, params, seed
        self.objective, encoding = params.reward_objective(), q_network.encoding
        objective, hidden = self.objective, params.reward_hidden
        with seeded(seed):
            self.network = RewardNetwork(
                encoding, actions, objective.inputs, hidden, params.gamma, features
            )
            self.potential = scalar_mlp(encoding.features, hidden) if objective.shaped else None
        self.networks = nn.ModuleDict({"reward": self.network, "potential": self.potential})  # type: ignore[dict-item]
        self.optimizer = Adam(self.networks.to(q_network.device).parameters())
        self.network.normalizer.update(expert.obs)
        is_centred = needs_centring(expert, params.gamma, self.objective.centred_within)
        self.centring = Centring(self.network, expert) if is_centred else None
        self.is_warm, self.reads_episodes = False, objective.reads_episodes

    def share(self, other: "RewardLearner") -> None:
        """From now on, train the reward network of another task's learner."""
        self.network, self.networks, self.optimizer = other.network, other.networks, other.optimizer
        self.network.normalizer.update(self.expert.obs)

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
        params, every = self.params, self.params.updates_per_reward
        decay = params.learning_rate(env_steps) / params.lr
        # These reward steps all run first. The agent's updates then share one fixed reward.
        self.take_steps(replay, updates.stop // every - updates.start // every, generator, decay)
        if self.centring:
            self.centring.update()

    def take_steps(
        self, replay: ReplayBuffer, count: int, generator: Generator, decay: float
    ) -> None:
        """Take `count` gradient steps. `decay` is the factor on learning rates."""
        for _ in range(count):
            loss = self.sampled_loss(replay, generator, decay)
            self.optimizer.minimize(loss, self.params.reward_lr * decay)

    def sampled_loss(self, replay: ReplayBuffer, generator: Generator, decay: float) -> Tensor:
        """Return the loss of one gradient step."""
        steps, discounts = self.sample(replay, generator)
        return self.loss(steps, discounts) + self._penalty(steps, generator)

    def sample(
        self, replay: ReplayBuffer, generator: Generator, batches: int = 1
    ) -> tuple[Transitions[Tensor], Tensor | None]:
        """Return the agent's transitions, as many of the expert's, and any windows' discounts."""
        params, discounts = self.params, None
        # A window has many steps, so a quarter as many are sampled.
        half = batches * math.ceil(params.reward_batch_size / (8 if self.reads_episodes else 2))
        recent = replay.ring.uniform_index(half, generator, newest=params.recent_steps)
        # Old transitions keep penalising the mistakes that the agent has stopped making.
        agent = torch.cat([recent, replay.ring.uniform_index(half, generator)])
        expert = uniform_index(self.expert, 2 * half, generator)
        if self.reads_episodes:
            agent, own = windows(agent, replay.ring.columns["successor"], params.gamma)
            expert, demonstrated = windows(expert, self.expert_successor, params.gamma)
            discounts = torch.cat([own.to(replay.device), demonstrated])
        both = [replay.get(agent.ravel()), rows_at(self.expert, expert.ravel())]
        return Transitions.join(both, torch.cat), discounts

    @cached_property
    def expert_successor(self) -> Tensor:
        """The index of each demonstrated step's successor in its episode, or -1."""
        episode = self.expert.episode
        assert episode is not None
        continues = episode.diff(append=episode[-1:] + 1) == 0
        return torch.where(continues, torch.arange(len(episode), device=episode.device) + 1, -1)

    def loss(self, steps: Transitions[Tensor], discounts: Tensor | None = None) -> Tensor:
        """Return the objective on the agent's transitions followed by as many of the expert's."""
        batch = RewardBatch(steps, self.network, self.q_network, self.potential, discounts)
        return self.objective.loss(batch)

    def _penalty(self, steps: Transitions[Tensor], generator: Generator) -> Tensor | float:
        """Return the weighted gradient penalty, between the agent's and the expert's inputs."""
        if not (weight := self.params.gradient_penalty):
            return 0.0
        agent, expert = self.network.features(steps).chunk(2)
        fraction = draw(torch.rand, (len(agent), 1), generator=generator, device=agent.device)
        # The terminated flag is exempt, or ending an episode could cost little more than a step.
        between, flag = agent.lerp(expert, fraction).tensor_split([-1], 1)
        layers = self.network.layers
        return weight * gradient_penalty(lambda x: layers(torch.cat([x, flag], 1)), between)

    def warm_start(self, weights: Arrays) -> None:
        self.is_warm = True
        self.network.load(reward_weights(weights))

    def export(self) -> Reward:
        return replace(self.network.export(), from_expected_outcomes=self.uses_expected_outcomes)

    def state(self) -> State:
        return {"weights": weights_of(self.networks), "optimizer": self.optimizer.state()}

    def restore(self, state: State, updates: int) -> None:
        load_weights(self.networks, state["weights"])
        self.optimizer.restore(state["optimizer"])
        if self.centring and updates:
            self.centring.update()
