"""Small CAMEO tasks, evaluators and searches that run in the test's own process."""

from typing import get_args

import numpy as np

from rayirl.cameo.evaluator import PolicyEvaluator
from rayirl.cameo.params import CameoParams
from rayirl.cameo.search import Search, local_workers
from rayirl.cameo.selection import select
from rayirl.cameo.task import Task
from rayirl.envs.spec import EnvSpec

METHODS = get_args(CameoParams.model_fields["method"].annotation)
SMALL_GRID = {"size": 3, "max_episode_steps": 12}


def task_of(env="rayirl/Gridworld-v0", config=SMALL_GRID, **params):
    return Task.from_env(
        EnvSpec(id=env, config=config), CameoParams(**{"success_return": -11} | params)
    )


def searched(task, rounds, workers=1, seed=0):
    """Return a search after `rounds` rounds, with the metrics of the last one as `last`."""
    search = Search(task, seed, workers, local_workers(task, workers))
    for _ in range(rounds):
        search.last = search.metrics(search.round())
    return search


def policy_set(search, episodes=20):
    return select(search, search.task.env, episodes, search.task.max_steps).policies


def evaluator_of(env, config=None, wrappers=(), **params):
    env_spec = EnvSpec(id=env, config=config or {}, wrappers=list(wrappers))
    return PolicyEvaluator(Task.from_env(env_spec, CameoParams(**{"success_return": 0} | params)))


def random_thetas(evaluator, count):
    return np.random.default_rng(0).standard_normal(
        (count, evaluator.task.architecture.size), np.float32
    )
