"""Compare Critic2Metric with baselines by accuracy in %. Only those marked so get the true k.

python benchmarks/c2m.py [held_out] [shipped] [trained] [rules] [images] [scale] [seeds]

`held_out` needs genieclust.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from c2m_kinds import HELD_OUT
from c2m_sets import OTHERS, PUBLIC, PUBLISHED, batches, pairs
from common import CONFIGS, SEEDS, finished, header, main, row
from local import local_sweep
from sklearn import cluster, datasets
from sklearn.metrics import silhouette_score
from sklearn.neighbors import KNeighborsClassifier

import rayirl
from rayirl.c2m.agreement import accuracy, renumber
from rayirl.c2m.layout import Labelled
from rayirl.c2m.learner import Evaluation
from rayirl.c2m.points import Points

SETS_PER_TASK = 50
IMAGES = os.environ.get("C2M_IMAGES")  # A folder with fashion900.npz and omniglot28.npz.


def k_means(table, k):
    return cluster.KMeans(k, n_init=3, random_state=0).fit_predict(table)


def genie(table, k):
    from genieclust import Genie

    return Genie(int(k)).fit_predict(table)


def hdbscan(table, _, size=5):
    """Its noise points join the nearest cluster, since accuracy would count them as wrong."""
    labels = cluster.HDBSCAN(min(size, len(table)), copy=True).fit_predict(table)
    if (labels < 0).all():
        return labels + 1
    return KNeighborsClassifier(1).fit(table[labels >= 0], labels[labels >= 0]).predict(table)


def by_silhouette(table, _, method=k_means):
    found = [method(table, k) for k in range(2, min(31, len(table)))]
    return max(found, key=lambda labels: silhouette_score(table, labels))


def spectral(table, k):
    options = {"affinity": "nearest_neighbors", "n_neighbors": min(10, len(table) // 3)}
    return cluster.SpectralClustering(k, random_state=0, **options).fit_predict(table)


BASELINES = {
    "HDBSCAN": hdbscan,
    "k-means, k by silhouette": by_silhouette,
    "k-means, true k": k_means,
    "Spectral, true k": spectral,
}


def compare(models, tasks, baselines=BASELINES):
    """Print each method's accuracy. Baselines get the same preprocessing as Critic2Metric."""
    header("Accuracy", *models, *baselines)
    means = []
    for name, sets in tasks.items():
        scores = []
        for table, labels in sets:
            truth, points = renumber(labels), Points.of(table.astype(float)).all
            found = [model.cluster(table) for model in models.values()]
            found += [each(points, truth.max() + 1) for each in baselines.values()]
            scores.append([100 * accuracy(truth, renumber(each)) for each in found])
        means.append(np.mean(scores, 0))
        row(name, *(f"{mean:.1f}" for mean in means[-1]))
    row("Mean", *(f"{mean:.1f}" for mean in np.mean(means, 0)))


def fresh(makers, count=SETS_PER_TASK):
    """Generate `count` sets with each function, by its name."""
    rng = np.random.default_rng(SEEDS[0])
    return {make.__name__: [make(rng) for _ in range(count)] for make in makers}


def train(sets=(), iterations=5, **params):
    """Train a model on these labelled sets, or on generated ones, and load it."""
    with tempfile.TemporaryDirectory() as folder:
        for number, (table, labels) in enumerate(sets):
            np.savez(f"{folder}/{number}.npz", X=table, y=labels)
        params |= {"train_data": folder} if sets else {}
        short = {"episodes": 1, "every": 10**9}
        (trial,) = local_sweep(
            algorithm="c2m", params=params, stop={"updates": 100 * iterations}, evaluation=short
        )
    return rayirl.load(trial.model)


def held_out():
    """Two sets of 300 to 1,200 points per seed and kind. HDBSCAN runs with several sizes."""
    rngs = [np.random.default_rng(seed) for seed in SEEDS]
    tasks = {
        make.__name__: [make(rng, rng.integers(300, 1_200)) for rng in 2 * rngs]
        for make in HELD_OUT
    }
    peers = {f"HDBSCAN, {size}": partial(hdbscan, size=size) for size in (5, 10, 15, 25, 40)}
    peers["Genie, k by silhouette"] = partial(by_silhouette, method=genie)
    peers |= {"k-means, k by silhouette": by_silhouette, "Genie, true k": genie}
    compare({"Shipped": rayirl.load("rayirl/c2m")}, tasks, peers)


def seeds():
    """Retrain the shipped model on three seeds, unless C2M_MODELS lists such models' folders."""
    folders = os.environ.get("C2M_MODELS", "").split() or [
        trial.model
        for trial in finished(rayirl.run(CONFIGS / "c2m.yaml", overwrite=True, quiet=True)).trials
    ]
    tasks = {name: [labelled] for name, labelled in PUBLIC.items()}
    if IMAGES:
        fashion = np.load(f"{IMAGES}/fashion900.npz")
        tasks["Fashion-MNIST"] = [(fashion["X"], fashion["y"])]
    compare({f"Seed {n}": rayirl.load(each) for n, each in enumerate(folders)}, tasks, {})


def shipped():
    model, rng = rayirl.load("rayirl/c2m"), np.random.default_rng(0)
    public = {name: [labelled] for name, labelled in PUBLIC.items()}
    compare({"Shipped": model}, fresh(PUBLISHED) | fresh(OTHERS, 10) | public)
    header("Score against mislabelled points", "Spearman", "The worst set")
    for name, sets in fresh(PUBLISHED, 20).items():
        evaluations = [Evaluation.of(model, Labelled(*each), rng) for each in sets]
        found = [evaluation.metrics()["eval/spearman"] for evaluation in evaluations]
        row(name, f"{fmean(found):.3f}", f"{max(found):.3f}")


def trained():
    models = {
        "`neighbours` on blobs": train(generate="blobs", iterations=8),
        "`clique` on blobs": train(generate="blobs", iterations=8, method="clique"),
    }
    compare(models, fresh(PUBLISHED), {})


def rules():
    rng = np.random.default_rng(0)
    for rule in (pairs, batches):
        own = train([rule(rng) for _ in range(5)], 3)
        compare({"Shipped": rayirl.load("rayirl/c2m"), "Trained on 5 sets": own}, fresh([rule], 10))


def images():
    if not IMAGES:
        return print("\nSet C2M_IMAGES for the images.")
    fashion, letters = (
        dict(np.load(f"{IMAGES}/{name}.npz")) for name in ("fashion900", "omniglot28")
    )
    names = np.unique(letters["alphabet"])
    alphabets = [tuple(letters[key][letters["alphabet"] == name] for key in "Xy") for name in names]
    tasks = {
        "Fashion-MNIST": [(fashion["X"], fashion["y"])],
        "Omniglot, 4 alphabets": alphabets[4:],
    }
    models = {
        "Shipped": rayirl.load("rayirl/c2m"),
        "On digits": train([PUBLIC["digits"]], 2),
        "On digits, no rehearsal": train([PUBLIC["digits"]], 2, rehearsal=0),
        "On 4 other alphabets": train(alphabets[:4], 3),
    }
    return compare(models, tasks)


def scale():
    """Measure the time and memory of `rayirl c2m` on files of growing size."""
    header("Points in 10 dimensions", "Seconds", "MB", "Accuracy")
    for size in (5_000, 50_000, 500_000):
        table, truth = datasets.make_blobs(size, 10, centers=8, random_state=SEEDS[0])
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "points.npy"), table)
            began = time.monotonic()
            command = subprocess.Popen(
                [sys.executable, "-m", "rayirl", "c2m", path], stdout=subprocess.DEVNULL
            )
            memory, seconds = os.wait4(command.pid, 0)[2].ru_maxrss, time.monotonic() - began
            correct = accuracy(truth, np.load(path.with_name("points-clusters.npy")))
        row(f"{size:,}", f"{seconds:.1f}", memory // 1000, f"{100 * correct:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = held_out, shipped, trained, rules, images, scale, seeds
    main(ray=False, **{part.__name__: part for part in parts})
