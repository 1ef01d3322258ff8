"""How far a model's return distributions are from exact ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from rayirl.agents.model import ReturnModel
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.solvable import find_solvable, relabel
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import ExactReturn, TabularMDP

LEVELS = (np.arange(1_000) + 0.5) / 1_000


@dataclass(frozen=True)
class ExactComparison:
    """Quantiles [R, A, levels] at LEVELS, for the R reachable `states`."""

    states: np.ndarray
    actions: range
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
            "truth/w1": float(self.w1.mean()),
            "truth/q_error": float(np.abs((self.learnt - self.exact).mean(-1)).mean()),
            "truth/policy_value": self.policy_value,
            "truth/optimal_value": self.optimal_value,
        }


class ExactSolution:
    """The return distributions of an optimal policy, which breaks ties as the model does.

    A model that does not rank by the mean is compared with those of its own policy.
    """

    def __init__(self, table: TabularMDP, gamma: float) -> None:
        self.table, self.gamma, self.states = table, gamma, table.reachable()
        q = table.q_values(gamma)
        self.optimal = q >= q.max(1, keepdims=True) - 1e-9 * np.abs(q).max()
        self.optimal_value = float(table.start @ q.max(1))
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
        means = model.network.returns(rows).mean.numpy()
        greedy = model.network.greedy(rows)
        optimal = np.where(self.optimal, means, -np.inf).argmax(1)
        atoms = self._solve(optimal if model.network.risk.measure == "mean" else greedy)
        learnt = [_quantiles(model, rows[state]) for state in self.states]
        return ExactComparison(
            states=self.states + first,
            actions=model.actions.values,
            learnt=np.array(learnt),
            exact=np.array([[z.quantiles(LEVELS) for z in atoms[state]] for state in self.states]),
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
    return model.network.returns(row[None], 0).quantiles(levels).numpy().T
