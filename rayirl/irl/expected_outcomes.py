"""The signed objective on the expected outcomes of each demonstrated choice.

Sampled outcomes make a choice look good or bad by luck, and the reward then pays for whatever the
demonstrations happened to meet. Here the demonstrated action is compared with a softmax of the
agent's values in the same state, which is the gradient of the choices' log-likelihood.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from rayirl.agents.q_network import QNetwork, masked
from rayirl.agents.replay import ReplayBuffer
from rayirl.envs.solvable import mdp_transitions, states_of
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.auxiliary import uniform_index
from rayirl.irl.reward_learner import RewardLearner
from rayirl.nn.adam import Adam
from rayirl.nn.layers import MLP
from rayirl.nn.weights import load_weights, seeded, weights_of
from rayirl.returns.planning import CVaRPlanner

MAX_LOGIT, REWARD_PENALTY = 150, 0.1
"""With a table: the logit of a return of 1 / (1 - gamma), and the weight of an L2 penalty, by which
the smallest of the rewards that explain the choices wins."""
INVERSE_TEMPERATURE, LINEAR_PENALTY = 10, 0.25
"""The same for a linear reward. Its penalty also keeps the tanh near its linear part."""
HIDDEN, LEARNING_RATE = (64, 64), 3e-3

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
            step = (
                np.bincount(table.next_state.ravel(), arriving, len(step))[:, None, None] * outcomes
            )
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

    psi(s, a) is the expected discounted sum of the reward's inputs x under the agent's policy
    (Barreto et al., 2017). A feature that no action changes cancels out, and so earns no weight.
    """

    q_network: QNetwork
    uses_expected_outcomes = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.shape = self.q_network.head.shape[0], len(self.network.is_used)
        with seeded(self.seed):
            self.successors = MLP(self.network.encoding.features, HIDDEN, math.prod(self.shape))
        self.successors.to(self.q_network.device).scale_outputs(0.1)
        self.successor_optimizer = Adam(self.successors.parameters())

    def sampled_loss(self, replay: ReplayBuffer, generator: Generator, decay: float) -> Tensor:
        size = self.params.reward_batch_size
        steps = replay.uniform(size, generator)
        self._fit_successors(steps, decay)
        expert = self.expert[uniform_index(self.expert, size, generator)]
        (layer,) = self.network.layers
        q = self._psi(expert.obs).detach() @ layer.weight[0]
        logits = masked(INVERSE_TEMPERATURE * q, expert.mask)
        penalty = LINEAR_PENALTY * self.network.pre_activation(steps).square().mean()
        return torch.nn.functional.cross_entropy(logits, expert.action) + penalty

    def _psi(self, obs: Tensor) -> Tensor:
        """Return [B, A, inputs]. The part that all actions share grows with the horizon."""
        outputs = self.successors(self.network.normalizer(obs)).view(-1, *self.shape)
        return outputs + (1 / (1 - self.params.gamma)) ** 0.5 * outputs.mean(1, keepdim=True)

    def _fit_successors(self, steps: Transitions[Tensor], decay: float) -> None:
        """Take one gradient step towards psi(s, a) = c x + gamma psi(s', a*)."""
        rows, network = torch.arange(len(steps)), self.q_network
        with torch.no_grad():
            values = network.scaled_values(network(network.normalize(steps.next_obs)))
            after = self._psi(steps.next_obs)[rows, masked(values, steps.next_mask).argmax(1)]
            x = self.network.features(steps)
            target = self.network.absorbing_factor(steps)[:, None] * x
            target += self.params.gamma * ~steps.terminated[:, None] * after
        loss = (self._psi(steps.obs)[rows, steps.action] - target).square().mean()
        self.successor_optimizer.minimize(loss, LEARNING_RATE * decay)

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
