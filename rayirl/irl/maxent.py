"""Maximum causal entropy IRL (Ziebart, 2010), with exact gradients from a transition table."""

from functools import partial

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.special import log_softmax

from rayirl.envs.learnt_reward import Reward
from rayirl.envs.solvable import mdp_transitions, states_of
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.cloning import PolicyNetwork
from rayirl.irl.demo_params import MaxEntParams
from rayirl.irl.metrics import IRLMetrics
from rayirl.irl.network import RewardNetwork
from rayirl.nn.adam import Adam
from rayirl.nn.devices import CPU, seeded
from rayirl.nn.weights import load_weights, weights_of

ILLEGAL = -1e4
"""The log-probability of an illegal action: finite, so that it can be multiplied by 0."""


class SoftPlanner:
    """Solves Q = R + gamma P V, V = log sum_a exp Q. Arrays over state-actions are [S, A]."""

    def __init__(self, table: TabularMDP, gamma: float) -> None:
        states, actions, outcomes = table.probability.shape
        pairs = np.arange(states * actions)
        continuation = (gamma * table.probability * ~table.terminated).ravel()
        entries = (pairs.repeat(outcomes), table.next_state.ravel())
        self.continuation = sparse.csr_array((continuation, entries), shape=(len(pairs), states))
        self.pair_entries = (pairs // actions, pairs)
        # An absorbing state goes on offering every action, so ending forfeits no entropy.
        self.legal, choices = table.legal, table.legal.sum(1, keepdims=True)
        termination = (table.probability * table.terminated).sum(-1)
        self.absorbing_entropy = termination * gamma * np.log(choices.mean()) / (1 - gamma)
        self.log_pi = np.where(self.legal, -np.log(choices), ILLEGAL)

    def solve(self, reward: np.ndarray) -> None:
        """Run soft policy iteration from the last policy. That takes a step or two."""
        reward = reward + self.absorbing_entropy
        for _ in range(100):
            before, pi = self.log_pi, np.exp(self.log_pi)
            value = self._factorized(pi).solve((pi * (reward - before)).sum(1))
            q = reward + (self.continuation @ value).reshape(pi.shape)
            log_pi = log_softmax(np.where(self.legal, q, -np.inf), axis=1)
            self.log_pi = np.where(self.legal, log_pi, ILLEGAL)
            if np.abs(np.exp(self.log_pi) - pi).max() < 1e-4:
                return

    def gradient(self, counts: np.ndarray) -> np.ndarray:
        """Return the gradient of sum(counts * log pi) by R: the expert's occupancy less pi's."""
        pi = np.exp(self.log_pi)
        direct = counts - counts.sum(1, keepdims=True) * pi
        indirect = self._factorized(pi).solve(self.continuation.T @ direct.ravel(), trans="T")
        return direct + pi * indirect[:, None]

    def _factorized(self, pi: np.ndarray) -> SuperLU:
        """Return the LU factorisation of I - gamma P_pi."""
        transition_matrix = sparse.csr_array((pi.ravel(), self.pair_entries)) @ self.continuation
        return splu(sparse.csc_array(sparse.eye_array(len(pi)) - transition_matrix))


class SoftLikelihood:
    """The likelihood of demonstrated actions under the soft-optimal policy of a reward network."""

    def __init__(
        self,
        table: TabularMDP,
        state_obs: np.ndarray,
        expert: Transitions,
        gamma: float,
        device: torch.device = CPU,
    ) -> None:
        self.planner = SoftPlanner(table, gamma)
        self.counts = np.zeros(table.probability.shape[:2])
        np.add.at(self.counts, (states_of(state_obs, expert.obs), expert.action), 1 / len(expert))
        # A reward is of a state and the terminated flag, so few of the table's entries differ.
        arrivals = 2 * table.next_state.ravel() + table.terminated.ravel()
        _, firsts, arrival = np.unique(arrivals, return_index=True, return_inverse=True)
        self.batch = mdp_transitions(table, state_obs)[firsts].map(
            partial(torch.tensor, device=device)
        )
        self.arrival = torch.tensor(arrival).view(table.probability.shape)
        self.probability = torch.tensor(table.probability)

    def surrogate_loss(self, network: RewardNetwork, temperature: float) -> torch.Tensor:
        """Plan with the reward, and return a scalar that has the gradient of `loss`."""
        rewards = network.rewards(self.batch).cpu()[self.arrival]
        reward = (self.probability * rewards).sum(-1) / temperature
        self.planner.solve(reward.detach().numpy())
        return -(torch.tensor(self.planner.gradient(self.counts)) * reward).sum()

    def loss(self) -> float:
        """Return the mean negative log-likelihood under the latest plan."""
        return float(-(self.counts * self.planner.log_pi).sum())


class MaxEnt:
    def __init__(self, data: IRLMetrics, params: MaxEntParams, seed: int) -> None:
        assert data.benchmark
        table, state_obs = data.benchmark.table, data.benchmark.state_obs
        self.likelihood = SoftLikelihood(table, state_obs, data.trained_on, params.gamma)
        self.params, self.planner = params, self.likelihood.planner
        encoding, actions = data.encoding, data.actions
        with seeded(seed):
            self.reward = RewardNetwork(encoding, actions, "next_obs", params.hidden, params.gamma)
        self.optimizer = Adam(self.reward.parameters())

    def update(self, lr: float) -> float:
        loss = self.likelihood.surrogate_loss(self.reward, self.params.temperature)
        self.optimizer.minimize(loss, lr)
        return self.likelihood.loss()

    @torch.no_grad()
    def export(self) -> tuple[PolicyNetwork, Reward]:
        """Return the reward, and the policy as a linear layer that holds its log-probabilities."""
        policy = PolicyNetwork(self.reward.encoding, self.reward.actions, ())
        policy.last.weight.copy_(torch.tensor(self.planner.log_pi.T))
        policy.last.bias.zero_()
        return policy, self.reward.export()

    def state(self) -> State:
        return {
            "reward": weights_of(self.reward),
            "optimizer": self.optimizer.state(),
            "log_pi": self.planner.log_pi,
        }

    def restore(self, state: State) -> None:
        load_weights(self.reward, state["reward"])
        self.optimizer.restore(state["optimizer"])
        self.planner.log_pi = state["log_pi"]
