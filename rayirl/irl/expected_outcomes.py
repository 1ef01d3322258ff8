"""The signed objective on the expected outcomes of each demonstrated choice.

Sampled outcomes make a choice look good or bad by luck, and the reward then pays for whatever the
demonstrations happened to meet. Here the demonstrated action is compared with a softmax of the
agent's values in the same state, which is the gradient of the choices' log-likelihood.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import cross_entropy

from rayirl.agents.q_network import masked
from rayirl.agents.replay import ReplayBuffer, uniform_sample
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.solvable import mdp_transitions, states_of
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.reward_learner import RewardLearner
from rayirl.nn.adam import Adam
from rayirl.nn.devices import draw, seeded
from rayirl.nn.layers import MLP, chosen
from rayirl.nn.weights import load_weights, weights_of
from rayirl.returns.planning import CVaRPlanner

MAX_LOGIT, REWARD_PENALTY = 150, 0.1
"""With a table: the logit of a return of 1 / (1 - gamma), and the weight of an L2 penalty, by which
the smallest of the rewards that explain the choices wins."""
INVERSE_TEMPERATURE, LINEAR_PENALTY = 10, 0.25
"""The same for a linear reward. Its penalty also keeps the tanh near its linear part."""
NOISE = 0.15
"""Successor features get noise of this fraction of their TD errors. Without it, the weights would
fit the choices to the network's errors on a feature that no action changes."""
HIDDEN, LEARNING_RATE, MAX_FEATURES = (64, 64), 3e-3, 1_000
"""The successor features' network, and the most features that it predicts."""
TESTED_STEPS = 2_000

Table = tuple[TabularMDP, np.ndarray]


class PlannedRewardLearner(RewardLearner):
    """With a transition table: the agent is an exact planner, for the mean or the current CVaR."""

    uses_expected_outcomes = True

    def __init__(self, *parts: Any, table: Table) -> None:
        super().__init__(*parts)
        self.table, self.entries = table[0], entries_of(table, self.q_network.device)
        self.planner = CVaRPlanner(self.table, self.params.gamma)
        expert, frequency = self.expert.map(Tensor.cpu), np.zeros(self.table.legal.shape)
        pairs = states_of(table[1], expert.obs.numpy()), expert.action.numpy()
        np.add.at(frequency, pairs, 1 / len(expert))
        self.demonstrated = torch.tensor(frequency)

    def sampled_loss(self, replay: ReplayBuffer, generator: Generator, decay: float) -> Tensor:
        table, gamma, level = self.table, self.params.gamma, self.q_network.risk.level
        r = self.network(self.entries).cpu()
        reward = (self.network.absorbing_factor(self.entries).cpu() * r).view(table.reward.shape)
        shifted = reward.detach().requires_grad_()
        logits = MAX_LOGIT * (1 - gamma) * self.planner.back_up(shifted, level).cvar(level)
        log_pi = logits.masked_fill(~self.planner.legal, -1e9).log_softmax(1)
        (gradient,) = torch.autograd.grad(-(self.demonstrated * log_pi).sum(), shifted)
        # Later rewards count by their expected visits, which ignores their rank in the return.
        outcomes = log_pi.detach().exp().numpy()[..., None] * table.probability
        total = step = gradient.numpy() / (MAX_LOGIT * (1 - gamma))
        while np.abs(step).sum() > 1e-3 * np.abs(total).sum():
            arriving = gamma * (step * ~table.terminated).ravel()
            arrivals = np.bincount(table.next_state.ravel(), arriving, len(step))
            step = arrivals[:, None, None] * outcomes
            total = total + step
        penalty = (reward * r.view_as(reward)).mean()
        return (torch.tensor(total) * reward).sum() + REWARD_PENALTY * penalty

    def state(self) -> State:
        atoms = {"values": self.planner.values.numpy(), "masses": self.planner.masses.numpy()}
        return super().state() | atoms

    def restore(self, state: State, updates: int) -> None:
        super().restore(state, updates)
        if "values" in state:  # Older checkpoints were trained on sampled outcomes.
            self.planner.values = torch.tensor(state["values"])
            self.planner.masses = torch.tensor(state["masses"])


def entries_of(table: Table, device: torch.device) -> Transitions[Tensor]:
    return mdp_transitions(*table).map(lambda column: torch.tensor(column, device=device))


class SuccessorRewardLearner(RewardLearner):
    """For a linear reward w x: learns successor features, so that Q(s, a) = w psi(s, a).

    psi(s, a) is the expected discounted sum of the reward's inputs x (Barreto et al., 2017), under
    a clone of the demonstrator (Hotz and Miller, 1993). A feature that no action changes cancels
    out, and so earns no weight.
    """

    uses_expected_outcomes = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        inputs, actions = self.network.encoding.features, self.network.actions.count or 0
        self.shape = actions, len(self.network.is_used)
        with seeded(self.seed):
            self.psi = MLP(inputs, HIDDEN, math.prod(self.shape))
            self.clone = MLP(inputs, HIDDEN, actions)
        self.psi.scale_outputs(0.1)
        self.successors = nn.ModuleList([self.psi, self.clone]).to(self.q_network.device)
        self.successor_optimizer = Adam(self.successors.parameters())

    def sampled_loss(self, replay: ReplayBuffer, generator: Generator, decay: float) -> Tensor:
        size, normalize = self.params.reward_batch_size, self.network.normalizer
        steps = replay.uniform(size, generator)
        expert = uniform_sample(self.expert, size, generator)
        squared_errors = self._td_errors(steps).square().mean(0)
        cloning = _cross_entropy(self.clone(normalize(expert.obs)), expert)
        self.successor_optimizer.minimize(squared_errors.mean() + cloning, LEARNING_RATE * decay)

        with torch.no_grad():
            psi = self._psi(expert.obs)
            noise = draw(torch.randn, psi.shape, generator=generator, device=psi.device)
            psi += NOISE * squared_errors.sqrt() * noise
        penalty = LINEAR_PENALTY * self.network.pre_activation(steps).square().mean()
        return _cross_entropy(INVERSE_TEMPERATURE * psi @ self.w, expert) + penalty

    @torch.no_grad()
    def export(self) -> Reward:
        expert = self.expert[:: math.ceil(len(self.expert) / TESTED_STEPS)]
        own = INVERSE_TEMPERATURE * self._psi(expert.obs) @ self.w
        logits = torch.zeros_like(own), own, self.clone(self.network.normalizer(expert.obs))
        chance, linear, clone = (_cross_entropy(each, expert) for each in logits)
        fraction = float((chance - linear) / (chance - clone).clamp_min(1e-3))
        return replace(super().export(), explained_fraction=fraction)

    @property
    def w(self) -> Tensor:
        """The linear reward's weights, [inputs]."""
        return next(self.network.layers.parameters())[0]

    def _psi(self, obs: Tensor) -> Tensor:
        """Return [B, A, inputs]. The part that all actions share grows with the horizon."""
        outputs = self.psi(self.network.normalizer(obs)).view(-1, *self.shape)
        return outputs + (1 / (1 - self.params.gamma)) ** 0.5 * outputs.mean(1, keepdim=True)

    def _td_errors(self, steps: Transitions[Tensor]) -> Tensor:
        """Return psi(s, a) - c x - gamma E psi(s', a'), as [B, inputs]."""
        with torch.no_grad():
            logits = masked(self.clone(self.network.normalizer(steps.next_obs)), steps.next_mask)
            after = (logits.softmax(1)[..., None] * self._psi(steps.next_obs)).sum(1)
            target = self.network.absorbing_factor(steps)[:, None] * self.network.features(steps)
            target += self.params.gamma * after.masked_fill(steps.terminated[:, None], 0)
        return chosen(self._psi(steps.obs), steps.action) - target

    def state(self) -> State:
        own = {
            "weights": weights_of(self.successors),
            "optimizer": self.successor_optimizer.state(),
        }
        return super().state() | {"successors": own}

    def restore(self, state: State, updates: int) -> None:
        super().restore(state, updates)
        if own := state.get("successors"):
            load_weights(self.successors, own["weights"])
            self.successor_optimizer.restore(own["optimizer"])


def _cross_entropy(logits: Tensor, expert: Transitions[Tensor]) -> Tensor:
    return cross_entropy(masked(logits, expert.mask), expert.action)
