"""pyribs on our rollouts and policies, with the settings over which it is tuned."""

from itertools import product

import numpy as np
from cameo_tasks import budget_of, new_search
from ribs.archives import GridArchive
from ribs.emitters import EvolutionStrategyEmitter, GaussianEmitter
from ribs.schedulers import Scheduler

from rayirl.cameo.evaluator import PolicyEvaluator

PATH_CELLS = 2**14
# For noisy envs. With `common`, every policy of a run plays the same seeds.
SAMPLING = [{"episodes": n, "common": common} for n, common in product((8, 2), (False, True))]


def settings_of(peer, deterministic):
    """Return the settings to try for a peer.

    A `cells` of "place" bins a path's mean row and column, and "key" gives each behaviour a cell.
    """
    shared = [{"cells": cells, "episodes": 1} for cells in ("place", "key")]
    if not deterministic:
        shared = [{"cells": "descriptors"} | SAMPLING[0]]
    own = [{"sigma": sigma} for sigma in (0.1, 0.3, 1.0)]
    if peer == "CMA-MAE":
        own = [{"sigma": sigma, "rate": rate} for sigma, rate in product((0.3, 1.0), (0.01, 0.1))]
    return [first | second for first, second in product(shared, own)]


def run_peer(name, seed, cells, episodes, sigma, rate=None, common=False):
    """Run pyribs to the task's budget, and return a search that holds what it found.

    Every success that it evaluates is collected, whether or not its own archive keeps it.
    """
    search, rng = new_search(name, seed), np.random.default_rng(seed)
    task, evaluator = search.task, PolicyEvaluator(search.task)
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

    while evaluator.env_steps < budget_of(name):
        episode_rng = np.random.default_rng(seed) if common else rng
        ((thetas, outcomes),) = evaluator.play(
            scheduler.ask(), episodes, episode_rng, traced=cells == "place", common=common
        )
        scores, cell_ids, _ = evaluator.summarise(thetas, outcomes)
        if cells == "place":
            measures = _mean_position(outcomes, task)
        elif cells == "key":
            measures = (cell_ids % PATH_CELLS + 0.5)[:, None]
        else:
            measures = evaluator.descriptor.describe(outcomes)
        scheduler.tell(scores, measures)
        for index in np.flatnonzero(scores >= task.success_return):
            if scores[index] > search.archive.score_of(int(cell_ids[index])):
                search.archive.put(int(cell_ids[index]), thetas[index], scores[index])
    return search


def _mean_position(outcomes, task):
    rows = outcomes.traces[:, 0, :, :-1]  # Zero past each episode's end.
    places = np.concatenate(np.divmod(rows, task.grid[1]), -1) if rows.shape[-1] == 1 else rows
    return places.sum(1) / (outcomes.lengths + 1)
