"""Maximum causal entropy IRL (Ziebart, 2010), with exact gradients from a transition table."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.special import log_softmax

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.solvable import mdp_transitions, states_of
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.io.storage import State
from rayirl.irl.cloning import PolicyNetwork
from rayirl.irl.network import RewardNetwork, as_batch
from rayirl.irl.params import MaxEntParams
from rayirl.nn.adam import Adam
from rayirl.nn.weights import load_weights, seeded, weights_of


class SoftPlanner:
    """Solves Q = R + gamma P V, V = log sum_a exp Q. Arrays over state-actions are [S, A]."""

    def __init__(self, table: TabularMDP, gamma: float) -> None:
        states, actions, outcomes = table.probability.shape
        pairs = np.arange(states * actions)
        onward = (gamma * table.probability * ~table.terminated).ravel()
        places = (pairs.repeat(outcomes), table.next_state.ravel())
        self.onward = sparse.csr_array((onward, places), shape=(len(pairs), states))
        self.owners = (pairs // actions, pairs)
        # An absorbing state goes on offering every action, so ending forfeits no entropy.
        ending = (table.probability * table.terminated).sum(-1)
        self.entropy_after = ending * gamma * np.log(actions) / (1 - gamma)
        self.log_pi = np.full((states, actions), -np.log(actions))

    def solve(self, reward: np.ndarray) -> None:
        """Policy iteration from the last policy, which takes a step or two."""
        reward = reward + self.entropy_after
        for _ in range(100):
            before, pi = self.log_pi, np.exp(self.log_pi)
            value = self._visits(pi).solve((pi * (reward - before)).sum(1))
            self.log_pi = log_softmax(reward + (self.onward @ value).reshape(pi.shape), axis=1)
            if np.abs(np.exp(self.log_pi) - pi).max() < 1e-4:
                return

    def gradient(self, counts: np.ndarray) -> np.ndarray:
        """Of sum(counts * log pi) by R: the expert's visits less those that pi would make."""
        pi = np.exp(self.log_pi)
        direct = counts - counts.sum(1, keepdims=True) * pi
        later = self._visits(pi).solve(self.onward.T @ direct.ravel(), trans="T")
        return direct + pi * later[:, None]

    def _visits(self, pi: np.ndarray) -> SuperLU:
        """I - gamma P_pi, factorised."""
        moves = sparse.csr_array((pi.ravel(), self.owners)) @ self.onward
        return splu(sparse.csc_array(sparse.eye_array(len(pi)) - moves))


class MaxEnt:
    def __init__(
        self,
        expert: Transitions,
        encoding: Encoding,
        actions: Actions,
        params: MaxEntParams,
        seed: int,
        table: TabularMDP,
        rows: np.ndarray,
    ) -> None:
        self.params, self.planner = params, SoftPlanner(table, params.gamma)
        with seeded(seed):
            self.reward = RewardNetwork(encoding, actions, "next_obs", params.hidden, params.gamma)
        self.optimizer = Adam(self.reward.parameters())
        self.counts = np.zeros(table.probability.shape[:2])
        np.add.at(self.counts, (states_of(rows, expert.obs), expert.action), 1 / len(expert))
        # A reward is of a state and the terminated flag, so few of the table's entries differ.
        arrivals = 2 * table.next_state.ravel() + table.terminated.ravel()
        _, firsts, arrival = np.unique(arrivals, return_index=True, return_inverse=True)
        self.batch = as_batch(mdp_transitions(table, rows)[firsts], params.gamma)
        self.arrival = torch.tensor(arrival).view(table.probability.shape)
        self.probability = torch.tensor(table.probability)

    def update(self, lr: float) -> float:
        reward = self._plan()
        pull = torch.tensor(-self.planner.gradient(self.counts))
        self.optimizer.step(torch.autograd.grad(reward, self.optimizer.parameters, pull), lr)
        return float(-(self.counts * self.planner.log_pi).sum())

    def _plan(self) -> torch.Tensor:
        worth = self.reward.rewards(self.batch)[self.arrival]
        reward = (self.probability * worth).sum(-1) / self.params.temperature
        self.planner.solve(reward.detach().numpy())
        return reward

    @torch.no_grad()
    def export(self) -> tuple[PolicyNetwork, Reward]:
        """The policy is a linear layer on one-hot states: a table of its log-probabilities."""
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
