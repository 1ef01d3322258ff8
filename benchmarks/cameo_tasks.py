"""The seven tasks on which searches are compared, and how their behaviours are counted."""

from functools import cache

import numpy as np

from rayirl.cameo.distinct import distinct
from rayirl.cameo.evaluator import PolicyEvaluator
from rayirl.cameo.params import CameoParams
from rayirl.cameo.search import Search, local_workers
from rayirl.cameo.task import Task
from rayirl.envs.spec import EnvSpec

EPISODES = 200
ROW_COL = {"wrappers": [{"rayirl.envs.grids:RowCol": {}}]}
GRID = {"id": "rayirl/Gridworld-v0"}
PITS = GRID | {"config": {"pits": [[1, 1], [2, 3], [3, 1]]}}
CLIFF = {"id": "CliffWalking-v1", "config": {"max_episode_steps": 100}}
POLE_CELLS = {"mean_obs_0": (-2, 2), "mean_abs_obs_2": (0, 0.1)}
ACROBOT_CELLS = {"mean_action": (0.4, 1.6), "mean_obs_2": (-0.2, 1)}  # Torque is action - 1.

# Each task as: the env, the return that counts as success, the descriptors, the env steps.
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
    return Task.from_env(EnvSpec(**env), params)


def new_search(name, seed, method="archive"):
    """Return a search that runs in this process. A trial with one actor gives the same result."""
    task = task_of(name, method)
    return Search(task, seed, 1, local_workers(task))


def budget_of(name):
    return TASKS[name][3]


def validated(search):
    """Return a policy for each behaviour that succeeds on fresh episodes, best first."""
    return validate_and_count(search)[0]


def validate_and_count(search):
    """Return the `validated` policies, and the number of cells that succeeding ones fall in.

    All policies play the same fresh episodes, and are told apart by the test that the export uses.
    """
    archive, task = search.archive, search.task
    thetas = archive.thetas[np.flatnonzero(archive.succeeding)]
    if not len(thetas):
        return thetas, 0
    rng = np.random.default_rng([search.seed, 0, *b"screen"])
    evaluator, episodes = PolicyEvaluator(task), 1 if task.deterministic else EPISODES
    ((_, outcomes),) = evaluator.play(thetas, episodes, rng, traced=False, common=True)
    scores, cell_ids, _ = evaluator.summarise(thetas, outcomes)
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= task.success_return]
    first_in_cell = np.sort(np.unique(cell_ids[order], return_index=True)[1])
    if task.deterministic or not len(order):
        return thetas[order[first_in_cell]], len(first_in_cell)
    values = evaluator.descriptor.measure(outcomes)[order]
    return thetas[order[distinct(evaluator.descriptor.cells(values.mean(1)), values)]], len(
        first_in_cell
    )
