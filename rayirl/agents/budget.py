"""Q-learning for the CVaR of the whole episode's return, after Bäuerle and Ott (2011).

CVaR(G) = max over b of b - E(b - G)+ / level. For a fixed budget b, the least expected shortfall
E(b - G)+ is an ordinary control problem once the state holds the remaining budget, which a reward r
takes from b to (b - r) / gamma. An episode starts with the budget that attains the maximum.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from rayirl.agents.params import QParams
from rayirl.agents.policies import EpsilonGreedy, Scores
from rayirl.agents.q_network import QNetwork, masked
from rayirl.agents.q_update import QUpdate
from rayirl.agents.replay import Batch, ReplayBuffer
from rayirl.agents.rewards import RewardSource
from rayirl.envs.encoding import Encoding
from rayirl.envs.stepping import Step
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import Arrays, State
from rayirl.nn.devices import draw
from rayirl.nn.weights import load_weights, weights_of
from rayirl.returns.atoms import Atoms
from rayirl.returns.families.base import MAX_SCALED_RETURN

MAX_BUDGET = 1.1 * MAX_SCALED_RETURN
"""Scaled budgets are clipped here. Beyond all returns, a further change alters no choice."""
BUDGETS, FIRST_STATES, SYNCS_PER_FIT = 221, 128, 16
"""The initial budget is the best of so many, on so many episodes' first states, at this period."""
COSINES = 48
"""The budget enters as so many cosines, since a small change in it can change the policy."""
NEAR_FRACTION, NEAR_SPREAD = 0.8, 0.3
"""This fraction of the replayed budgets is drawn around the predicted returns, where it matters."""
CVAR_TOLERANCE = 0.01
"""The lowest budget within this scaled CVaR of the best is taken, since a high one costs more."""
MEAN_WEIGHT = 0.02
"""The weight of the mean beside the CVaR. It decides among actions that all meet the budget."""


class BudgetQNetwork(QNetwork):
    """Predicts Z(s, b, a), the return of the policy that keeps the shortfall below b least.

    Where no budget is given, it takes that with which an episode starts.
    """

    extra_inputs = COSINES + 1
    budgets: Tensor
    shortfalls: Tensor
    """The least expected shortfall of an episode, for each of the scaled `budgets`."""

    def __init__(self, encoding: Encoding, actions: int, params: QParams) -> None:
        super().__init__(encoding, actions, params)
        budgets = torch.linspace(-MAX_BUDGET, MAX_BUDGET, BUDGETS)
        self.register_buffer("budgets", budgets, persistent=False)
        self.register_buffer("shortfalls", torch.zeros(BUDGETS))

    @property
    def initial_budget(self) -> float:
        """The budget with which an episode starts, in the reward's units."""
        return float(self._initial_budget())

    def _initial_budget(self) -> Tensor:
        cvar = self.budgets - self.shortfalls / self.risk.level
        is_near_best = cvar >= cvar.max() - CVAR_TOLERANCE
        return self.budgets.where(is_near_best, MAX_BUDGET).min() * self.return_scale

    def normalize(self, obs: np.ndarray | Tensor, budget: Any = None) -> Tensor:
        """Append each budget [B], given in the reward's units, to the normalised observations."""
        inputs = super().normalize(obs)
        budget = (
            self._initial_budget() if budget is None else torch.as_tensor(budget).to(self.device)
        )
        return torch.cat([inputs, _embedded((budget / self.return_scale).expand(len(inputs)))], 1)

    def features(self, inputs: Tensor) -> Tensor:
        if not self.encoder:
            return inputs
        obs, budget = inputs.tensor_split([-self.extra_inputs], 1)
        return torch.cat([self.encoder(obs), budget], 1)

    def action_values(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        z = Atoms.approximate(self.family.distribution(outputs))
        return MEAN_WEIGHT * z.mean - z.shortfall(MAX_BUDGET * inputs[:, -1:]) / self.risk.level

    @torch.inference_mode()
    def scores(self, obs: np.ndarray, budget: np.ndarray) -> np.ndarray:
        """Return `action_values` [B, A] for encoded observations and their budgets."""
        inputs = self.normalize(obs, budget)
        return self.action_values(inputs, self.predict(inputs)).cpu().numpy()

    @torch.no_grad()
    def fit_shortfalls(self, first_states: Tensor) -> None:
        """Estimate `shortfalls` from rows of a first observation, and then its mask."""
        self.shortfalls.zero_()
        budgets = _embedded(self.budgets)
        for row, count in zip(*first_states.unique(dim=0, return_counts=True), strict=True):
            obs, mask = row[None].to(self.device).tensor_split([self.encoding.width], 1)
            features = self.features(self.normalize(obs)).repeat(BUDGETS, 1)
            features[:, -self.extra_inputs :] = budgets
            z = Atoms.approximate(self.family.distribution(self.head(self.trunk(features))))
            least = -masked(-z.shortfall(self.budgets[:, None]), mask > 0).amax(1)
            self.shortfalls += int(count) / len(first_states) * least


class BudgetUpdate(QUpdate):
    """Gives each replayed transition a random budget, on which the dynamics do not depend."""

    network: BudgetQNetwork

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        width = self.network.encoding.width + self.network.head.shape[0]
        self.first_states = torch.zeros(0, width)
        self.unfinished: set[int] = set()
        self.syncs = 0

    def observe(self, transitions: Transitions[Tensor]) -> None:
        """Keep the first observations and masks of the latest episodes."""
        assert transitions.episode is not None and transitions.truncated is not None
        ends, firsts = (transitions.terminated | transitions.truncated).tolist(), []
        for index, episode in enumerate(transitions.episode.tolist()):
            if episode not in self.unfinished:
                firsts.append(index)
            (self.unfinished.discard if ends[index] else self.unfinished.add)(episode)
        first = transitions[firsts]
        legal = first.obs.new_ones(len(first), self.network.head.shape[0])
        rows = torch.cat([first.obs, legal if first.mask is None else first.mask], 1)
        self.first_states = torch.cat([self.first_states, rows])[-FIRST_STATES:]

    def inputs(self, batch: Batch, generator: Generator) -> tuple[Tensor, Tensor]:
        network, scale = self.network, self.network.return_scale
        steps = batch.transitions
        level, noise, kind = draw(
            torch.rand, (3, len(steps)), generator=generator, device=network.device
        )
        with torch.no_grad():
            z = network.family.distribution(network.outputs(steps.obs, steps.action))
            near = z.icdf(level.clamp(0.01, 0.99)) + NEAR_SPREAD * noise.logit(1e-3)
        budget = torch.where(kind < NEAR_FRACTION, near, MAX_BUDGET * (2 * level - 1))
        budget = budget.clamp(-MAX_BUDGET, MAX_BUDGET)
        remaining = (budget - batch.reward) / batch.discount.clamp_min(1e-6)
        inputs = network.normalize(batch.transitions.obs, budget * scale)
        return inputs, network.normalize(batch.next_obs, remaining * scale)

    def sync_target(self) -> None:
        super().sync_target()
        if self.syncs % SYNCS_PER_FIT == 0:
            self.network.fit_shortfalls(self.first_states)
        self.syncs += 1

    def exported(self, weights: Arrays, replay: ReplayBuffer, rewards: RewardSource) -> Arrays:
        load_weights(network := deepcopy(self.network), weights)
        if len(self.first_states):
            network.fit_shortfalls(self.first_states)
        return weights_of(network)

    def state(self) -> State:
        own = {"first_states": self.first_states.numpy(), "syncs": self.syncs}
        return super().state() | own | {"unfinished": sorted(self.unfinished)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.first_states = torch.tensor(state["first_states"])
        self.unfinished, self.syncs = set(state["unfinished"]), state["syncs"]


class BudgetPolicy(EpsilonGreedy):
    """Acts epsilon-greedily on each env's remaining budget."""

    def __init__(self, actions: int, envs: int, gamma: float) -> None:
        super().__init__(self._scores, actions)
        self.gamma, self.earned, self.discount = gamma, np.zeros(envs), np.ones(envs)

    def _scores(self, network: Any, rng: np.random.Generator) -> Scores:
        initial = network.initial_budget

        def scores(obs: np.ndarray) -> np.ndarray:
            budget = remaining_budget(initial, self.earned, self.discount)
            return network.scores(obs, budget[: len(obs)])

        return scores

    def observe(self, steps: Sequence[Step]) -> None:
        for index, step in enumerate(steps):
            self.earned[index] += self.discount[index] * step.reward
            self.discount[index] *= self.gamma
            if step.terminated or step.truncated:
                self.earned[index], self.discount[index] = 0, 1

    def state(self) -> State:
        return {"earned": self.earned.copy(), "discount": self.discount.copy()}

    def restore(self, state: State) -> None:
        self.earned, self.discount = state["earned"].copy(), state["discount"].copy()


def _embedded(budget: Tensor) -> Tensor:
    """Map scaled budgets [B] to cosines of rising frequency, and last to themselves in [-1, 1]."""
    x = (budget / MAX_BUDGET).clamp(-1, 1).float()[:, None]
    k = torch.arange(1, COSINES + 1, device=x.device)
    return torch.cat([torch.cos(k * (x + 1) * torch.pi / 2) / k.sqrt(), x], 1)


def remaining_budget(initial: float, earned: Any, discount: Any) -> np.ndarray:
    """Return the budget after t steps, from their discounted return and `discount`, gamma^t."""
    return (initial - np.asarray(earned)) / np.maximum(discount, 1e-30)
