"""Training a critic, and evaluating it on held-out sets."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.random import Generator, default_rng
from scipy.stats import spearmanr
from sklearn.metrics import normalized_mutual_info_score

from rayirl.c2m import agreement, examples, projection
from rayirl.c2m.generators import GENERATORS
from rayirl.c2m.layout import Labelled
from rayirl.c2m.model import CRITICS, ClusterModel, shipped
from rayirl.c2m.neighbours import Example, NeighbourCritic
from rayirl.c2m.params import SETS_PER_ITERATION, UPDATES_PER_ITERATION, C2MParams
from rayirl.io.storage import State
from rayirl.nn.adam import Adam
from rayirl.nn.devices import seeded
from rayirl.nn.weights import weights_of

MIN_FILES_TO_HOLD_OUT, HELD_OUT_FRACTION = 4, 0.2
CORRUPTED_COPIES = 20
EXAMPLE_STREAM, UPDATE_STREAM, PERIODIC_EVAL_STREAM, FINAL_EVAL_STREAM = range(4)
"""The indices of independent streams of random numbers."""


class Evaluation(NamedTuple):
    """A model's clustering of one set, and its scores for increasingly mislabelled truths."""

    points: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    mislabelled: np.ndarray
    """The fraction of mislabelled points behind each of `scores`."""
    scores: np.ndarray

    @classmethod
    def of(cls, model: ClusterModel, labelled: Labelled, rng: Generator) -> "Evaluation":
        table, truth = labelled.table, agreement.renumber(labelled.labels)
        counts = np.linspace(0, agreement.max_mislabelled(truth), CORRUPTED_COPIES).astype(int)
        points = model.points(table)
        copies = [agreement.mislabel(truth, count, rng) for count in counts]
        scores = model.scores(table, copies) if len(points.sample) > 1 else np.zeros(len(counts))
        return cls(points.all, truth, model.cluster(table), counts / len(truth), scores)

    def metrics(self) -> dict[str, float]:
        """Return the `eval/` metrics of this set. Constant scores have a correlation of 0."""
        spearman = spearmanr(self.mislabelled, self.scores).statistic if np.ptp(self.scores) else 0
        return {
            "eval/accuracy": agreement.accuracy(self.truth, self.predicted),
            "eval/nmi": normalized_mutual_info_score(self.truth, self.predicted),
            "eval/ari": agreement.adjusted_rand(self.truth, self.predicted),
            "eval/spearman": float(spearman),
        }


def mean_metrics(evaluations: Sequence[Evaluation]) -> dict[str, float]:
    """Average each metric over the sets."""
    metrics = [evaluation.metrics() for evaluation in evaluations]
    return {name: fmean(each[name] for each in metrics) for name in metrics[0]}


class Learner:
    """Trains a critic on the user's labelled files, or without any on generated sets.

    The caller counts the updates. Training examples are determined by the seed, so a checkpoint
    omits them, and the first update after a restore rebuilds them.
    """

    def __init__(
        self, params: C2MParams, files: Sequence[Labelled], seed: int, columns: Sequence[str] = ()
    ) -> None:
        """`columns` are the names of the files' columns, if they all have the same."""
        self.params, self.seed = params, seed
        held = round(HELD_OUT_FRACTION * len(files)) if len(files) >= MIN_FILES_TO_HOLD_OUT else 0
        self.train_files, self.held_out = files[: len(files) - held], files[len(files) - held :]
        with seeded(seed):
            critic = deepcopy(shipped().critic) if params.from_shipped else CRITICS[params.method]()
        learnt = projection.learn(self.train_files, params)
        self.model = ClusterModel(params, critic, learnt, () if learnt is None else tuple(columns))
        self.optimizer = Adam(critic.parameters())
        self.examples: list[Any] = []
        """Built and read only by the critic, whose class determines their type."""
        self.rehearsed: list[Example] = []
        """Generated examples, whose targets are the shipped critic's scores."""

    def update(self, updates: int) -> float:
        """Take the gradient step that follows `updates` earlier ones, and return its loss."""
        wanted = SETS_PER_ITERATION * (updates // UPDATES_PER_ITERATION + 1)
        critic, rehearsal = self.model.critic, self.params.rehearsal_weight
        for index in range(len(self.examples), min(wanted, self.params.sets)):
            self.examples.append(self._example(self.train_files, index))
            if rehearsal:
                example, teacher = self._example([], index), cast(NeighbourCritic, shipped().critic)
                self.rehearsed.append(example._replace(ari=teacher.predict(example.features)))
        rng = default_rng([self.seed, UPDATE_STREAM, updates])
        loss = critic.loss(self.examples, rng)
        if rehearsal:
            loss = loss.lerp(cast(NeighbourCritic, critic).loss(self.rehearsed, rng), rehearsal)
        self.optimizer.minimize(loss, self.params.learning_rate(updates))
        return loss.item()

    def evaluate(self, stream: int, count: int) -> list[Evaluation]:
        """Evaluate on `count` sets, which are the same for every seed and configuration.

        The final evaluation starts with each held-out file in full, and then subsamples them.
        """
        evaluations, files = [], self.held_out or self.train_files
        for index in range(count):
            rng = default_rng([2**31, stream, index])  # No trial has that seed.
            in_full = stream == FINAL_EVAL_STREAM and index < len(self.held_out)
            labelled = files[index] if in_full else self._sample_set(files, rng)
            evaluations.append(Evaluation.of(self.model, labelled, rng))
        return evaluations

    def notes(self) -> list[str]:
        """Return the caveats that the user should see with the trial's result."""
        notes = []
        if self.train_files and not self.held_out:
            notes.append(
                f"With fewer than {MIN_FILES_TO_HOLD_OUT} files none is held out, so the eval "
                "metrics are measured on training rows."
            )
        if self.model.projection is not None:
            match = "by the same names" if self.model.columns else "in the same order"
            notes.append(
                f"The model learnt a projection. Give it the same {len(self.model.projection)} "
                f"columns {match}, or set params.projection: false."
            )
        return notes

    def state(self) -> State:
        return {"weights": weights_of(self.model.critic), "optimizer": self.optimizer.state()}

    def restore(self, state: State) -> None:
        """Continue from a checkpoint, whose critic may be of an older size."""
        self.model.critic = CRITICS[self.params.method].restored(state["weights"])
        self.optimizer = Adam(self.model.critic.parameters())
        self.optimizer.restore(state["optimizer"])

    def _example(self, files: Sequence[Labelled], index: int) -> Any:
        """Return the training example of this number. Generated ones are the same for every seed.

        It resamples while a set has fewer than three distinct rows.
        """
        rng = default_rng([self.seed if files else 0, EXAMPLE_STREAM, index])
        model = self.model if files else replace(self.model, projection=None)
        while True:
            table, labels = self._sample_set(files, rng)
            if len((points := model.points(table, keep_odd_rows=True)).sample) > 2:
                break
        counts = self.params.cluster_counts(len(points.sample))
        return model.critic.example(points.sample, points.labels_of_sample(labels), counts, rng)

    def _sample_set(self, files: Sequence[Labelled], rng: Generator) -> Labelled:
        """Subsample one of `files`, or generate a set if there are none."""
        return examples.subsample(files, rng) if files else GENERATORS[self.params.generate](rng)
