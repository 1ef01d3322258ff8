"""How far a model's return distributions are from exact ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from rayirl.agents.budget import BudgetQNetwork
from rayirl.agents.model import ReturnModel
from rayirl.envs import episode_risk
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.masks import best_legal
from rayirl.envs.solvable import find_solvable, relabel
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import ExactReturn, TabularMDP

LEVELS = (np.arange(1_000) + 0.5) / 1_000


@dataclass(frozen=True)
class ExactComparison:
    """Quantiles [R, A, levels] at LEVELS, for R reachable `states`; NaN for illegal actions."""

    states: np.ndarray
    actions: list[int]
    learnt: np.ndarray
    exact: np.ndarray
    greedy: np.ndarray
    policy_value: float
    optimal_value: float

    @property
    def w1(self) -> np.ndarray:
        """[R, A], the 1-Wasserstein distance: the mean gap between quantile functions."""
        return np.abs(self.learnt - self.exact).mean(-1)

    def metrics(self) -> dict[str, float]:
        return {
            "truth/w1": float(np.nanmean(self.w1)),
            "truth/q_error": float(np.nanmean(np.abs((self.learnt - self.exact).mean(-1)))),
            "truth/policy_value": self.policy_value,
            "truth/optimal_value": self.optimal_value,
        }


class ExactSolution:
    """The return distributions of an optimal policy, which breaks ties as the model does.

    A model that does not rank by the mean is compared with those of its own policy.
    """

    def __init__(self, table: TabularMDP, gamma: float) -> None:
        self.table, self.gamma, self.states = table, gamma, table.reachable()
        self.optimal, self.optimal_value = table.optimal_actions(gamma), table.start_value(gamma)
        self._solved: dict[bytes, list[list[ExactReturn]]] = {}

    @classmethod
    def of(cls, env_spec: EnvSpec, gamma: float, reward: Reward | None = None) -> Self | None:
        """Solve the env under its own reward or under `reward`, if it can be solved."""
        with env_spec.make() as env:
            found = find_solvable(env, gamma)
        if not found:
            return None
        return cls(relabel(*found, reward, gamma) if reward else found[0], gamma)

    def compare(self, model: ReturnModel) -> ExactComparison:
        first, rows = model.encoding.parts[0].starts[0], _encoded_states(model, self.table)
        means = model.predictor.returns(rows).mean.numpy()
        greedy = model.network.greedy(rows, self.table.mask)
        optimal = best_legal(means, self.optimal)
        atoms = self._solve(optimal if model.network.risk.measure == "mean" else greedy)
        learnt = np.array([_quantiles(model, rows[state]) for state in self.states])
        exact, legal = np.full(learnt.shape, np.nan), self.table.legal[self.states]
        exact[legal] = [atoms[self.states[i]][a].quantiles(LEVELS) for i, a in np.argwhere(legal)]
        learnt[~legal] = np.nan
        return ExactComparison(
            states=self.states + first,
            actions=model.actions.values,
            learnt=learnt,
            exact=exact,
            greedy=greedy[self.states],
            policy_value=self.table.start_value(self.gamma, greedy),
            optimal_value=self.optimal_value,
        )

    def _solve(self, policy: np.ndarray) -> list[list[ExactReturn]]:
        key = policy[self.states].tobytes()
        if key not in self._solved:
            self._solved = {key: self.table.return_distributions(self.gamma, policy)}
        return self._solved[key]


class ExactRisk:
    """The CVaR of a model's episodes, and the best of any policy, with memory or without."""

    def __init__(self, solution: ExactSolution, level: float) -> None:
        self.solution, self.level, table = solution, level, solution.table
        self.budgets = episode_risk.budget_grid(table, solution.gamma)
        self.optimal = episode_risk.optimal_cvar(table, solution.gamma, level, self.budgets)

    def metrics(self, model: ReturnModel) -> dict[str, float]:
        table, budgets, network = self.solution.table, self.budgets, model.network
        rows = _encoded_states(model, table)
        if isinstance(network, BudgetQNetwork):
            scores = (network.scores(row[None].repeat(len(budgets), 0), budgets) for row in rows)
            policy = np.array(list(map(best_legal, scores, table.legal[:, None])))
            initial = network.initial_budget
        else:
            policy, initial = network.greedy(rows, table.mask)[:, None].repeat(len(budgets), 1), 0
        z = episode_risk.episode_return(table, self.solution.gamma, policy, budgets, initial)
        return {
            "truth/cvar": z.cvar(self.level),
            "truth/optimal_cvar": max(self.optimal, z.cvar(self.level)),  # The grid rounds it down.
            "truth/policy_value": z.cvar(1),
            "truth/optimal_value": self.solution.optimal_value,
        }


def _encoded_states(model: ReturnModel, table: TabularMDP) -> np.ndarray:
    first = model.encoding.parts[0].starts[0]
    return model.encoding.encode(range(first, first + len(table.start)))


def _quantiles(model: ReturnModel, row: np.ndarray) -> np.ndarray:
    levels = torch.tensor(LEVELS, dtype=torch.float32)
    return model.predictor.returns(row[None], row=0).quantiles(levels).numpy().T
