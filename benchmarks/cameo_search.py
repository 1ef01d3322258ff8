"""How many behaviours each search finds, beside pyribs. Starts no Ray.

python benchmarks/cameo_search.py [archive] [pyribs] [thesis]
"""

from functools import cache
from statistics import fmean

import numpy as np
from cameo_tasks import TASKS, budget_of, new_search, task_of, validate_and_count
from common import SEEDS, header, main, row
from joblib import Parallel, delayed
from pyribs_peers import SAMPLING, run_peer, settings_of

from rayirl.cameo.selection import select
from rayirl.envs.episodes import Evaluator, episode_metrics

TUNING_SEED, SAMPLE = 0, 222


def counts(search):
    """Return the numbers of distinct succeeding behaviours and of the cells that they cover."""
    policies, cells = validate_and_count(search)
    return {"behaviours": len(policies), "cells": cells}


def ours(name, seed, method):
    """Run one CAMEO search to its budget, and return its results by key."""
    search, successes = new_search(name, seed, method), []
    task = search.task
    while (left := budget_of(name) - search.env_steps) > 0:
        (result,) = search.round(left)
        cell_ids, scores = np.concatenate(result.cell_ids), np.concatenate(result.scores)
        successes += cell_ids[scores >= task.success_return].tolist()
    result = counts(search) | {"archived": search.archive.succeeding.sum()}
    if method == "archive":
        exported = select(search, task.env, 20, task.max_steps).policies
        result["exported"], best = len(exported), exported[0]
        played = Evaluator(task.env, 16).play(best.act_batch, range(100))
        result["best"] = episode_metrics(played)["eval/return_mean"]
        result["sampled"] = len(set(np.random.default_rng(seed).permutation(successes)[:SAMPLE]))
        result["first"] = len(set(successes[:SAMPLE]))
    return result


def theirs(name, seed, settings):
    return counts(run_peer(name, seed, **settings))


def in_parallel(function, calls):
    return Parallel(n_jobs=-1)(delayed(function)(*arguments) for arguments in calls)


def means(method, keys):
    """Return a table row for each result key, with its mean over seeds on each task."""
    results = {name: in_parallel(ours, [(name, s, method) for s in SEEDS]) for name in TASKS}
    return [[f"{fmean(r[key] for r in results[name]):.0f}" for name in TASKS] for key in keys]


def archive():
    labels = {
        "behaviours": "Behaviours",
        "cells": "Cells, with no test for noise",
        "archived": "`search/behaviours`",
        "exported": "Policies in the exported set",
        "best": "Return of the set's best policy, on 100 fresh episodes of the real env",
        "sampled": f"Paths or cells among {SAMPLE} of its succeeding proposals, drawn at random",
        "first": f"Paths or cells among its first {SAMPLE}",
    }
    header("`archive`", *TASKS)
    for label, cells in zip(labels.values(), means("archive", labels), strict=True):
        row(label, *cells)


def thesis():
    header("Behaviours (cells)", *TASKS)
    for method in ("posterior", "metropolis", "flow", "flow_curiosity"):
        found = zip(*means(method, ("behaviours", "cells")), strict=True)
        row(f"`{method}`", *(f"{behaviours} ({cells})" for behaviours, cells in found))


def tuned(peer, name):
    """Return the peer's best settings, and in a noisy env then the best way to sample episodes."""

    @cache
    def score(*settings):
        return theirs(name, TUNING_SEED, dict(settings))["behaviours"]

    def best(options):
        return max(options, key=lambda settings: score(*settings.items()))

    deterministic = task_of(name).deterministic
    settings = best(settings_of(peer, deterministic))
    return settings if deterministic else best([settings | each for each in SAMPLING])


def pyribs():
    header("Peer", "Task", "Behaviours", "Cells", "Its best settings on the tuning seed")
    for peer in ("MAP-Elites", "CMA-MAE"):
        for name in TASKS:
            best = tuned(peer, name)
            results = in_parallel(theirs, [(name, seed, best) for seed in SEEDS])
            found = (f"{fmean(r[key] for r in results):.0f}" for key in ("behaviours", "cells"))
            row(peer, name, *found, best)


if __name__ == "__main__":
    main(ray=False, archive=archive, pyribs=pyribs, thesis=thesis)
