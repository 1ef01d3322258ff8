"""Selection of the exported policy set: the behaviours that succeed again on fresh episodes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rayirl.cameo.distinct import distinct
from rayirl.cameo.model import PolicySet
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.search import Search, T
from rayirl.cameo.task import Task
from rayirl.cameo.worker import Rescored, Worker
from rayirl.envs.info import SUCCESS, InfoKeys
from rayirl.envs.spec import EnvSpec

CVAR_LEVEL = 0.1
COMPILED_EPISODES = 100
"""The episodes of the first stage of screening, in a compiled env."""
STAGES = ((1, 3), (4, 3), (16, 2))
"""Each stage of screening as: its episodes, as a multiple of the first stage's, and the number of
standard errors by which a policy's mean must exceed `success_return`."""
MIN_COMPARISON_EPISODES = 20
RETRY_FACTOR = 8
"""A policy that fails in the real env is evaluated once more, on this many times the episodes."""
COLUMNS = ["id", "return_mean", "return_std", "cvar", "success_rate", "length_mean", "visits"]


class Selection(NamedTuple):
    policies: PolicySet
    rescored: list[Rescored]
    unresolved: int
    """Cells left out, since their policies differed from a better one by no more than noise."""


def select(
    search: Search, env: EnvSpec, episodes: int, max_steps: int, info: InfoKeys | None = None
) -> Selection:
    """Choose the policies to export from the search's archive, and evaluate them in `env`.

    Screening removes lucky policies and a paired test removes duplicates. Other episodes, of the
    real env, then confirm the rest and fill the table.
    """
    task, archive = search.task, search.archive
    rows = np.flatnonzero(archive.succeeding)
    rows = rows[np.argsort(-archive.scores[rows], kind="stable")][: task.params.max_policies]
    unresolved = 0
    if not (task.has_table and task.deterministic):
        compiled = search.on_workers({0: Worker.rollouts_name})[0] != RealRollouts.name
        first_stage = COMPILED_EPISODES if compiled else max(episodes // 2, 2)
        rows, unresolved = _deduplicate(search, _screen(search, rows, first_stage), first_stage)
    elif env == task.env:
        episodes = 1

    def rescore(rows: np.ndarray, count: int, env: EnvSpec, gamma: float) -> dict[int, Rescored]:
        job = partial(Worker.rescore, real=(env, max_steps, gamma, info or {}))
        return _map_rows(search, job, b"rescore", rows, count)

    def succeeds(row: int) -> bool:
        return bool(results[row].returns.mean() >= task.success_return)

    results = rescore(rows, episodes, env, task.params.gamma)
    # These passed the screening, so they were probably unlucky.
    failed = rows[[not succeeds(row) for row in results]]
    results |= rescore(failed, RETRY_FACTOR * episodes, env, task.params.gamma)
    # The sort is stable, so ties keep the order of the screening, which had more episodes.
    ranked = sorted(filter(succeeds, results), key=lambda row: -results[row].returns.mean())
    rescored = [results[row] for row in ranked]

    records = [_record(task, i, rescored[i], archive.visits[row]) for i, row in enumerate(ranked)]
    empty = pd.DataFrame(columns=[*COLUMNS, *task.params.descriptors], dtype=float)
    table = pd.DataFrame(records) if records else empty
    measured = pd.DataFrame([each.info for each in rescored] or dict.fromkeys(info or (), ()))
    for key, column in measured.fillna({SUCCESS: 0}).astype(float).items():
        table[f"info/{key}" if key in [*table, "path", "env_return"] else key] = column
    if env.reward:  # The env's own return shows where a policy exploits a learnt reward.
        own = rescore(np.array(ranked, int), episodes, env.with_own_reward(), gamma=1)
        table.insert(2, "env_return", [each.returns.mean() for each in own.values()])
    architecture, thetas = task.architecture, archive.thetas[ranked]
    no_pairs = np.zeros((0, architecture.encoding.width + architecture.actions.columns), np.float32)
    pairs = np.unique(np.concatenate([no_pairs, *(r.state_actions for r in rescored)]), axis=0)
    own_env = task.env.with_own_reward()
    policies = PolicySet(task.params, architecture, own_env, thetas, table, pairs, task.max_steps)
    return Selection(policies, rescored, unresolved)


def _screen(search: Search, rows: np.ndarray, episodes: int) -> np.ndarray:
    """Return the archive rows that succeed beyond sampling noise, best first.

    Search scores are biased upwards, since the luckiest policies are kept. Policies near the
    threshold continue to stages with more episodes.
    """
    margins: dict[int, float] = {}
    for multiple, required in STAGES:
        played = _map_rows(search, Worker.screen, b"screen", rows, multiple * episodes)
        undecided = []
        for row, returns in played.items():
            margin = returns.mean() - search.task.success_return
            standard_error = returns.std(ddof=1) / math.sqrt(len(returns))
            if margin >= required * standard_error:
                margins[row] = margin
            elif margin > -2 * standard_error:
                undecided.append(row)
        rows = np.array(undecided, int)
    return np.array(sorted(margins, key=lambda row: -margins[row]), int)


def _deduplicate(search: Search, rows: np.ndarray, first_stage: int) -> tuple[np.ndarray, int]:
    """Return the first row of each distinct behaviour, and the number of cells left out.

    More episodes tell closer behaviours apart, so this may take as many env steps as the search.
    """
    if len(rows) < 2 or search.on_workers({0: Worker.has_exact_cells})[0]:
        return rows, 0
    task = search.task
    affordable = 0 if task.deterministic else search.env_steps // (len(rows) * task.max_steps)
    episodes = max(min(affordable, 16 * first_stage), 2 * first_stage, MIN_COMPARISON_EPISODES)
    measured = _map_rows(search, Worker.measure, b"measure", rows, episodes)
    cells, values = map(np.stack, zip(*measured.values(), strict=True))
    kept = distinct(cells, values)
    return rows[kept], len(np.unique(cells, axis=0)) - len(kept)


def _map_rows(
    search: Search, job: Callable[..., list[T]], stream: bytes, rows: np.ndarray, episodes: int
) -> dict[int, T]:
    """Divide archive rows among the workers, and return the result of `job` for each row.

    `job(worker, thetas, episodes, seed)` is a method of `Worker`. All rows get the same seed, and
    `stream` makes it differ from that of other jobs.
    """
    seed = [search.seed, episodes, *stream]
    jobs = {
        index: partial(job, thetas=search.archive.thetas[part], episodes=episodes, seed=seed)
        for index, part in enumerate(np.array_split(rows, len(search.states)))
        if len(part)
    }
    results = [result for part in search.on_workers(jobs).values() for result in part]
    return dict(zip(rows.tolist(), results, strict=True))


def _record(task: Task, policy_id: int, rescored: Rescored, visits: int) -> dict[str, Any]:
    """Return one policy's row of the set's table."""
    returns = np.sort(rescored.returns)
    cvar = returns[: math.ceil(CVAR_LEVEL * len(returns))].mean()
    success_rate = np.mean(returns >= task.success_return)
    values = (policy_id, returns.mean(), returns.std(), cvar, success_rate, rescored.length, visits)
    record: dict[str, Any] = dict(zip(COLUMNS, values, strict=True)) | rescored.descriptors
    if task.tabular and task.deterministic and task.architecture.encoding.width <= 2:
        states = task.architecture.states(rescored.trajectory)
        record["path"] = " ".join(",".join(map(str, np.ravel(state))) for state in states)
    return record
