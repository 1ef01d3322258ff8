"""pyribs on our rollouts and policies, with the settings that it is searched over."""

from itertools import product

import numpy as np
from cameo_tasks import budget_of, new_search
from ribs.archives import GridArchive
from ribs.emitters import EvolutionStrategyEmitter, GaussianEmitter
from ribs.schedulers import Scheduler

from rayirl.cameo.judge import Judge

PATH_CELLS = 2**14
# For noisy envs. With `common`, every policy of a run plays the same seeds.
SAMPLING = [{"episodes": n, "common": common} for n, common in product((8, 2), (False, True))]


def settings_of(peer, deterministic):
    """A `cells` of "place" bins a path's mean row and column; "key" gives each behaviour a cell."""
    shared = [{"cells": cells, "episodes": 1} for cells in ("place", "key")]
    if not deterministic:
        shared = [{"cells": "descriptors"} | SAMPLING[0]]
    own = [{"sigma": sigma} for sigma in (0.1, 0.3, 1.0)]
    if peer == "CMA-MAE":
        own = [{"sigma": sigma, "rate": rate} for sigma, rate in product((0.3, 1.0), (0.01, 0.1))]
    return [first | second for first, second in product(shared, own)]


def run_peer(name, seed, cells, episodes, sigma, rate=None, common=False):
    """Every success that it evaluates is collected, whether or not its own archive keeps it."""
    search, rng = new_search(name, seed), np.random.default_rng(seed)
    task, judge = search.task, Judge(search.task)
    dims, ranges = [32, 32], list(task.params.descriptors.values())
    if cells == "place":
        ranges = [(0, side - 1) for side in task.grid]
    elif cells == "key":
        dims, ranges = [PATH_CELLS], [(0, PATH_CELLS)]
    floor = min(0, np.sign(task.success_return) * (task.max_steps + 1))
    soft = {"learning_rate": rate, "threshold_min": floor} if rate else {}
    size = task.architecture.size
    archive = GridArchive(solution_dim=size, dims=dims, ranges=ranges, seed=seed, **soft)
    if rate:
        options = {
            "sigma0": sigma,
            "selection_rule": "mu",
            "restart_rule": "basic",
            "batch_size": 32,
        }
        emitters = [
            EvolutionStrategyEmitter(
                archive, x0=rng.normal(size=size), ranker="imp", seed=2 * seed + i, **options
            )
            for i in range(2)
        ]
    else:
        first = rng.normal(size=(64, size))
        emitters = [
            GaussianEmitter(archive, sigma=sigma, initial_solutions=first, batch_size=64, seed=seed)
        ]
    scheduler = Scheduler(archive, emitters)

    while judge.env_steps < budget_of(name):
        chance = np.random.default_rng(seed) if common else rng
        ((thetas, outcomes),) = judge.play(
            scheduler.ask(), episodes, chance, traced=cells == "place", common=common
        )
        scores, keys, _ = judge.scored(thetas, outcomes)
        if cells == "place":
            measures = _mean_place(outcomes, task)
        elif cells == "key":
            measures = (keys % PATH_CELLS + 0.5)[:, None]
        else:
            measures = judge.behaviours.describe(outcomes)
        scheduler.tell(scores, measures)
        for index in np.flatnonzero(scores >= task.success_return):
            if scores[index] > search.archive.scores_of(keys[index : index + 1])[0]:
                search.archive.put(int(keys[index]), thetas[index], scores[index])
    return search


def _mean_place(outcomes, task):
    rows = outcomes.traces[:, 0, :, :-1]  # Zero past each episode's end.
    places = np.concatenate(np.divmod(rows, task.grid[1]), -1) if rows.shape[-1] == 1 else rows
    return places.sum(1) / (outcomes.lengths + 1)
