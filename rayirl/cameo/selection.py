"""From an archive to the policy set: the behaviours that succeed again on fresh episodes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rayirl.cameo.model import PolicySet
from rayirl.cameo.rescoring import Rescored
from rayirl.cameo.search import Search
from rayirl.envs.recipe import EnvRecipe

SCREENING_EPISODES, DETERMINISTIC_EPISODES, CVAR_LEVEL = 100, 2, 0.1


@dataclass(frozen=True)
class Selection:
    policies: PolicySet
    rescored: list[Rescored]
    candidates: int
    """Behaviours that were good enough to export, before `max_policies` and the real env."""


def select(search: Search, env: EnvRecipe, episodes: int, max_steps: int) -> Selection:
    task, archive = search.task, search.archive
    rows = screened(search)
    candidates, rows = len(rows), rows[: task.params.max_policies]
    if task.deterministic and env == task.env:
        episodes = min(episodes, DETERMINISTIC_EPISODES)
    parts = _spread(search, "rescore", rows, episodes, env, max_steps)
    rescored: list[Rescored] = [each for part in parts for each in part]
    means, keys = [each.returns.mean() for each in rescored], [each.key for each in rescored]
    kept = _best_of_each(np.array(means), np.array(keys), task.success_return)
    rows, rescored = rows[kept], [rescored[index] for index in kept]

    columns = ["id", "return_mean", "return_std", "cvar", "success_rate", "length_mean", "visits"]
    described = [
        _row(search, i, rescored[i], int(archive.visits[row])) for i, row in enumerate(rows)
    ]
    table = pd.DataFrame(described) if described else pd.DataFrame(columns=columns, dtype=float)
    none = np.zeros(
        (0, task.architecture.encoding.width + task.architecture.actions.columns), np.float32
    )
    choices = np.unique(np.concatenate([none, *(each.choices for each in rescored)]), axis=0)
    policies = PolicySet(
        task.params, task.architecture, archive.thetas[rows], table, choices, task.env
    )
    return Selection(policies, rescored, candidates)


def screened(search: Search) -> np.ndarray:
    """The archive's succeeding rows, best first.

    The search's own scores flatter, and its noisy keys double some behaviours. Compiled rollouts,
    where there are any, weed both out cheaply.
    """
    archive = search.archive
    rows = np.flatnonzero(archive.succeeding)
    scores, keys = archive.scores[rows], archive.keys[rows]
    if not search.task.deterministic:
        parts = _spread(search, "screen", rows, SCREENING_EPISODES)
        if parts and None not in parts:
            scores, keys, _ = map(np.concatenate, zip(*parts, strict=True))
    return rows[_best_of_each(scores, keys, search.task.success_return)]


def _spread(search: Search, method: str, rows: np.ndarray, episodes: int, *more: Any) -> list[Any]:
    calls = {
        index: (
            search.archive.thetas[share],
            episodes,
            [search.seed, index, *method.encode()],
            *more,
        )
        for index, share in enumerate(np.array_split(rows, len(search.states)))
        if len(share)
    }
    return search.call(method, calls)


def _best_of_each(scores: np.ndarray, keys: np.ndarray, success_return: float) -> np.ndarray:
    """The index of the best success under each key, best first."""
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= success_return]
    return order[np.sort(np.unique(keys[order], return_index=True)[1])]


def _row(search: Search, index: int, rescored: Rescored, visits: int) -> dict[str, Any]:
    task, returns = search.task, np.sort(rescored.returns)
    row = {
        "id": index,
        "return_mean": returns.mean(),
        "return_std": returns.std(),
        "cvar": returns[: math.ceil(CVAR_LEVEL * len(returns))].mean(),
        "success_rate": np.mean(returns >= task.success_return),
        "length_mean": rescored.length,
        "visits": visits,
        **rescored.descriptors,
    }
    if task.tabular and task.deterministic and task.architecture.encoding.width <= 2:
        cells = task.architecture.states(rescored.walk)
        row["path"] = " ".join(",".join(map(str, np.ravel(cell))) for cell in cells)
    return row
