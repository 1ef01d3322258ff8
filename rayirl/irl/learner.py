"""The Q-learning agent, playing for a reward that it learns from an expert's steps."""

import numpy as np
import torch
from torch import Tensor

from rayirl.agents.buffer import Batch, ReplayBuffer
from rayirl.agents.learner import Agent, Team
from rayirl.agents.network import QNetwork
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.centring import Centring, needs_centring
from rayirl.irl.network import as_batch
from rayirl.irl.objectives import OBJECTIVES, margin_loss
from rayirl.irl.params import IRLParams
from rayirl.nn.adam import Adam
from rayirl.nn.weights import load_weights, seeded, weights_of
from rayirl.returns.families.base import MAX_SCALED_RETURN

COLUMNS = ("obs", "action", "next_obs", "discount")


class Imitator(Agent):
    """Call `watch` before `learn`. Members of a team draw alike, so their rewards agree."""

    params: IRLParams

    def __init__(
        self, network: QNetwork, params: IRLParams, seed: int, team: Team | None = None
    ) -> None:
        super().__init__(network, params, seed, team)
        self._fit_unit(1 / (1 - params.gamma))
        self.seed = seed

    def watch(self, expert: Transitions, encoding: Encoding, actions: Actions) -> None:
        with seeded(self.seed):
            self.objective = OBJECTIVES[self.params.reward_loss](encoding, actions, self.params)
        self.reward = self.objective.to(self.device).reward
        self.reward_optimizer = Adam(self.objective.parameters())
        batch = as_batch(expert, self.params.gamma, self.device)
        batch["demonstrated"] = torch.tensor(set_policy(expert, actions), device=self.device)
        self.expert = ReplayBuffer(len(expert), self.device)
        self.expert.add(batch)
        for inputs in (self.network.inputs, self.reward.inputs):
            inputs.observe(batch["obs"])
        centred = needs_centring(batch, self.params.gamma, self.objective.centred_within)
        self.centring = Centring(self.reward, batch) if centred else None

    def _take_in(self, batch: Batch) -> None:
        """The env's reward stops here."""
        if not self.updates:  # Its scaling is fixed from then on, or its meaning would drift.
            self.reward.inputs.observe(batch["next_obs"])
        self._remember({name: batch[name] for name in (*COLUMNS, "episode", "ends")})

    def update(self, batch: Batch, count: int) -> Tensor:
        every = self.params.updates_per_reward
        for _ in range((self.updates + count) // every - self.updates // every):
            self._update_reward()
        if self.centring:
            self.centring.update()
        return super().update(batch, count)

    def _update_reward(self) -> None:
        """Old steps keep in mind the mistakes that the agent has stopped making."""
        params, half = self.params, -(-self.params.reward_batch_size // 2)
        parts = (
            self.buffer.sample(half, self.generator, params.recent_steps),
            self.buffer.sample(half, self.generator),
            self.expert.sample(2 * half, self.generator),
        )
        batch = {name: torch.cat([part[name] for part in parts]) for name in COLUMNS}
        loss, optimizer = self.objective(batch, self.network), self.reward_optimizer
        lr = params.reward_lr * params.learning_rate(self.env_steps) / params.lr
        optimizer.step(torch.autograd.grad(loss, optimizer.parameters), lr)

    def _earned(self, batch: Batch) -> Tensor:
        """Rewards are computed as steps are drawn, so old steps get the newest reward."""
        return self.reward.rewards(batch)

    def _range_of_returns(self) -> tuple[float, float]:
        return -self.peak, self.peak

    @torch.no_grad()
    def _prepare(self, batch: Batch) -> tuple[Tensor, ...]:
        prepared = super()._prepare(batch)
        if not self.params.margin_at(self.env_steps):
            return prepared
        expert = self.expert.sample(len(batch["obs"]), self.generator)
        features = self.network.inputs(expert["obs"])
        return *prepared, features, expert["action"], expert["demonstrated"]

    def _losses(self, features: Tensor, taken: Tensor, targets: Tensor, *shown: Tensor) -> Tensor:
        if not (settings := self.params.margin_at(self.env_steps)):
            return super()._losses(features, taken, targets)
        (margin, weight), head = settings, self.network.head
        expert_features, action, demonstrated = shown
        own, expert = self.network(torch.cat([features, expert_features])).split(
            [len(taken), len(action)]
        )
        lag = margin_loss(head.means(expert), action, demonstrated, margin * MAX_SCALED_RETURN)
        return head.loss(own.gather(1, taken).squeeze(1), targets) + weight * lag.mean()

    def state(self) -> State:
        reward = {"weights": weights_of(self.objective), "optimizer": self.reward_optimizer.state()}
        return super().state() | {"reward": reward}

    def restore(self, state: State) -> None:
        super().restore(state)
        load_weights(self.objective, state["reward"]["weights"])
        self.reward_optimizer.restore(state["reward"]["optimizer"])
        if self.centring and self.updates:
            self.centring.update()


def set_policy(expert: Transitions, actions: Actions) -> np.ndarray:
    """[N, A]: for each step, the actions that the expert ever took on that observation."""
    rows = np.ascontiguousarray(expert.obs).view(f"V{expert.obs[0].nbytes}")[:, 0]
    distinct, state = np.unique(rows, return_inverse=True)
    taken = np.zeros((len(distinct), actions.count or 0), bool)
    taken[state, expert.action] = True
    return taken[state]
