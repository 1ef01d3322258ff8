"""How far a model's return distributions are from exact ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from rayirl.agents.model import ReturnModel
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
        first = model.encoding.parts[0].starts[0]
        rows = model.encoding.encode(range(first, first + len(self.optimal)))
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


def _quantiles(model: ReturnModel, row: np.ndarray) -> np.ndarray:
    levels = torch.tensor(LEVELS, dtype=torch.float32)
    return model.predictor.returns(row[None], row=0).quantiles(levels).numpy().T
