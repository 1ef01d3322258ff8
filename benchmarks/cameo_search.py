"""How many behaviours each search finds, beside pyribs. Starts no Ray.

python benchmarks/cameo_search.py [archive] [pyribs] [thesis]
"""

from statistics import fmean

import numpy as np
from cameo_tasks import TASKS, budget_of, new_search, task_of, validated
from common import SEEDS, header, main, row
from joblib import Parallel, delayed
from pyribs_peers import run_peer, settings_of

from rayirl.cameo.selection import select
from rayirl.envs.episodes import Arena, episode_metrics

TUNING_SEED, SAMPLE = 0, 222


def ours(name, seed, method):
    search, successes = new_search(name, seed, method), []
    task = search.task
    while (left := budget_of(name) - search.env_steps) > 0:
        (report,) = search.round(left)
        keys, scores = np.concatenate(report.keys), np.concatenate(report.scores)
        successes += keys[scores >= task.success_return].tolist()
    result = {"behaviours": len(validated(search))}
    if method == "archive":
        exported = select(search, task.env, 20, task.max_steps).policies
        result["exported"], best = len(exported), exported[0]
        played = Arena(task.env, 16).play(best.act_batch, range(100))
        result["best"] = episode_metrics(played)["eval/return_mean"]
        result["sampled"] = len(set(np.random.default_rng(seed).permutation(successes)[:SAMPLE]))
        result["first"] = len(set(successes[:SAMPLE]))
    return result


def theirs(name, seed, settings):
    return len(validated(run_peer(name, seed, **settings)))


def each(function, calls):
    return Parallel(n_jobs=-1)(delayed(function)(*arguments) for arguments in calls)


def means(method, keys=("behaviours",)):
    results = {name: each(ours, [(name, seed, method) for seed in SEEDS]) for name in TASKS}
    return [[f"{fmean(r[key] for r in results[name]):.0f}" for name in TASKS] for key in keys]


def archive():
    labels = {
        "behaviours": "Behaviours",
        "exported": "Policies in the exported set",
        "best": "Return of the set's best policy, on 100 fresh episodes of the real env",
        "sampled": f"Behaviours among {SAMPLE} of its succeeding proposals, drawn at random",
        "first": f"Behaviours among its first {SAMPLE}",
    }
    header("`archive`", *TASKS)
    for label, cells in zip(labels.values(), means("archive", labels), strict=True):
        row(label, *cells)


def thesis():
    header("Behaviours", *TASKS)
    for method in ("posterior", "metropolis", "flow", "flow_curiosity"):
        row(f"`{method}`", *means(method)[0])


def pyribs():
    header("Peer", "Task", "Behaviours", "Its best settings on the tuning seed")
    for peer in ("MAP-Elites", "CMA-MAE"):
        for name in TASKS:
            options = settings_of(peer, task_of(name).deterministic)
            best = options[np.argmax(each(theirs, [(name, TUNING_SEED, s) for s in options]))]
            row(
                peer,
                name,
                f"{fmean(each(theirs, [(name, seed, best) for seed in SEEDS])):.0f}",
                best,
            )


if __name__ == "__main__":
    main(ray=False, archive=archive, pyribs=pyribs, thesis=thesis)
