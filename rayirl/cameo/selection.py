"""From an archive to the policy set: the behaviours that succeed again on fresh episodes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rayirl.cameo.distinct import distinct
from rayirl.cameo.model import PolicySet
from rayirl.cameo.rescoring import Rescored
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.search import Search
from rayirl.envs.spec import EnvSpec

COMPILED_EPISODES, SECOND_CHANCE, CVAR_LEVEL, MIN_COMPARED = 100, 8, 0.1, 20
# Each stage of screening as: its episodes, in first stages; the standard errors to clear.
STAGES = ((1, 3), (4, 3), (16, 2))


@dataclass(frozen=True)
class Selection:
    policies: PolicySet
    rescored: list[Rescored]
    unresolved: int = 0
    """Cells left out, since their policies differed from a better one by no more than noise."""


def select(search: Search, env: EnvSpec, episodes: int, max_steps: int) -> Selection:
    """Screening chooses the policies, and other episodes, of the real `env`, describe them."""
    task, archive = search.task, search.archive
    certain = task.has_table and task.deterministic
    rows = np.flatnonzero(archive.succeeding)
    rows = rows[np.argsort(-archive.scores[rows], kind="stable")][: task.params.max_policies]
    unresolved = 0
    if not certain:
        compiled = search.call("rollouts_name", {0: ()}) != [RealRollouts.name]
        first_stage = COMPILED_EPISODES if compiled else max(episodes // 2, 2)
        rows, unresolved = _deduplicate(search, _screen(search, rows, first_stage), first_stage)
    elif env == task.env:
        episodes = 1

    def in_the_real_env(some: np.ndarray, count: int) -> dict[int, Rescored]:
        results = _spread(search, "rescore", some, count, env, max_steps, task.params.gamma)
        return dict(zip(some.tolist(), results, strict=True))

    def succeeds(row: int) -> bool:
        return bool(found[row].returns.mean() >= task.success_return)

    found = in_the_real_env(rows, episodes)
    # These passed the screening, so bad luck is the likelier cause.
    found |= in_the_real_env(rows[[not succeeds(row) for row in found]], SECOND_CHANCE * episodes)
    # The sort is stable, so the screening's many episodes break ties among these few.
    rows = np.array(
        sorted(filter(succeeds, found), key=lambda row: -found[row].returns.mean()), int
    )
    rescored = [found[row] for row in rows.tolist()]

    columns = ["id", "return_mean", "return_std", "cvar", "success_rate", "length_mean", "visits"]
    columns += list(task.params.descriptors)
    described = [
        _row(search, i, rescored[i], int(archive.visits[row])) for i, row in enumerate(rows)
    ]
    table = pd.DataFrame(described) if described else pd.DataFrame(columns=columns, dtype=float)
    if env.reward:  # What the env itself pays shows where a learnt reward has a loophole.
        paid = _spread(search, "rescore", rows, episodes, env.with_own_reward(), max_steps, 1)
        table.insert(2, "env_return", [each.returns.mean() for each in paid])
    none = np.zeros(
        (0, task.architecture.encoding.width + task.architecture.actions.columns), np.float32
    )
    choices = np.unique(np.concatenate([none, *(each.choices for each in rescored)]), axis=0)
    policies = PolicySet(
        task.params,
        task.architecture,
        archive.thetas[rows],
        table,
        choices,
        task.env.with_own_reward(),
        task.max_steps,
    )
    return Selection(policies, rescored, unresolved)


def _screen(search: Search, rows: np.ndarray, episodes: int) -> np.ndarray:
    """Return the rows that succeed beyond sampling noise, best first.

    Search scores are biased upwards, since the luckiest are kept. Policies near the threshold go on
    to stages with more episodes.
    """
    margins: dict[int, float] = {}
    for times, errors in STAGES:
        unsure, played = [], _spread(search, "screen", rows, times * episodes)
        for row, returns in zip(rows.tolist(), played, strict=True):
            margin = returns.mean() - search.task.success_return
            noise = returns.std(ddof=1) / math.sqrt(len(returns))
            if margin >= errors * noise:
                margins[row] = margin
            elif margin > -2 * noise:
                unsure.append(row)
        rows = np.array(unsure, int)
    return np.array(sorted(margins, key=lambda row: -margins[row]), int)


def _deduplicate(search: Search, rows: np.ndarray, first_stage: int) -> tuple[np.ndarray, int]:
    """Return the first row of each behaviour, and the number of other cells that they fell in.

    More episodes tell closer behaviours apart, so this may take as many env steps as the search.
    """
    if len(rows) < 2 or search.call("has_exact_keys", {0: ()})[0]:
        return rows, 0
    task = search.task
    affordable = 0 if task.deterministic else search.env_steps // (len(rows) * task.max_steps)
    episodes = max(min(affordable, 16 * first_stage), 2 * first_stage, MIN_COMPARED)
    cells, values = map(np.stack, zip(*_spread(search, "measure", rows, episodes), strict=True))
    kept = distinct(cells, values)
    return rows[kept], len(np.unique(cells, axis=0)) - len(kept)


def _spread(search: Search, method: str, rows: np.ndarray, episodes: int, *more: Any) -> list[Any]:
    """A result for each row, from the crews' `method`, on seeds that all rows share."""
    stream = [search.seed, episodes, *method.encode()]
    calls = {
        index: (search.archive.thetas[share], episodes, stream, *more)
        for index, share in enumerate(np.array_split(rows, len(search.states)))
        if len(share)
    }
    return [result for results in search.call(method, calls) for result in results]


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
