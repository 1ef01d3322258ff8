"""The seven tasks on which searches are compared, and the one way in which all are counted."""

from functools import cache

import numpy as np

from rayirl.cameo.distinct import distinct
from rayirl.cameo.judge import Judge
from rayirl.cameo.params import CameoParams
from rayirl.cameo.search import Search, local_crews
from rayirl.cameo.task import Task
from rayirl.envs.spec import EnvSpec

EPISODES = 200
ROW_COL = {"wrappers": [{"rayirl.envs.grids:RowCol": {}}]}
GRID = {"id": "rayirl/Gridworld-v0"}
PITS = GRID | {"config": {"pits": [[1, 1], [2, 3], [3, 1]]}}
CLIFF = {"id": "CliffWalking-v1", "config": {"max_episode_steps": 100}}
POLE_CELLS = {"mean_obs_0": (-2, 2), "mean_abs_obs_2": (0, 0.1)}
ACROBOT_CELLS = {"mean_action": (0.4, 1.6), "mean_obs_2": (-0.2, 1)}  # Torque is action - 1.

# Each as: the env, the return that counts as success, the descriptors, the env steps.
TASKS = {
    "Grid, one-hot": (GRID, -49, {}, 2e6),
    "Grid, (row, col)": (GRID | ROW_COL, -49, {}, 2e6),
    "Pits": (PITS, -49, {}, 2e6),
    "Cliff, one-hot": (CLIFF, -99, {}, 2e6),
    "Cliff, (row, col)": (CLIFF | ROW_COL, -99, {}, 2e6),
    "CartPole": ({"id": "CartPole-v1"}, 475, POLE_CELLS, 3e7),
    "Acrobot": ({"id": "Acrobot-v1"}, -100, ACROBOT_CELLS, 3e7),
}


@cache
def task_of(name, method="archive"):
    env, success, descriptors, _ = TASKS[name]
    params = CameoParams(method=method, success_return=success, descriptors=descriptors)
    return Task.survey(EnvSpec(**env), params)


def new_search(name, seed, method="archive"):
    """In this process. A trial with one actor gives the same result."""
    task = task_of(name, method)
    return Search(task, seed, 1, local_crews(task))


def budget_of(name):
    return TASKS[name][3]


def validated(search):
    """Return a policy for each behaviour that succeeds on fresh episodes, best first."""
    return counted(search)[0]


def counted(search):
    """Return the `validated` policies, and the number of cells that succeeding ones fall in.

    All policies play the same fresh episodes, and are told apart by the test that the export uses.
    """
    archive, task = search.archive, search.task
    thetas = archive.thetas[np.flatnonzero(archive.succeeding)]
    if not len(thetas):
        return thetas, 0
    rng = np.random.default_rng([search.seed, 0, *b"screen"])
    judge, episodes = Judge(task), 1 if task.deterministic else EPISODES
    ((_, outcomes),) = judge.play(thetas, episodes, rng, traced=False, common=True)
    scores, keys, _ = judge.scored(thetas, outcomes)
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= task.success_return]
    firsts = np.sort(np.unique(keys[order], return_index=True)[1])
    if task.deterministic or not len(order):
        return thetas[order[firsts]], len(firsts)
    values = judge.behaviours.measure(outcomes)[order]
    return thetas[order[distinct(judge.behaviours.cells(values.mean(1)), values)]], len(firsts)
