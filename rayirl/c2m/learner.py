"""Training a critic, and checking it on sets that it has not seen."""

from collections.abc import Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.stats import spearmanr
from sklearn.metrics import normalized_mutual_info_score

from rayirl.c2m import agreement, examples, projection, shapes
from rayirl.c2m.model import CRITICS, ClusterModel, shipped
from rayirl.c2m.params import SETS_PER_ITERATION, UPDATES_PER_ITERATION, C2MParams
from rayirl.c2m.points import numbered
from rayirl.c2m.shapes import Labelled
from rayirl.io.storage import State
from rayirl.nn.adam import Adam
from rayirl.nn.weights import load_weights, seeded, weights_of

HELD_OUT_FROM, HELD_OUT_SHARE, SPOILT_COPIES = 4, 0.2, 20
TRAINING, UPDATING, LOOKING, EXAMINING = range(4)  # Streams of random numbers.


class Check(NamedTuple):
    """A model's clustering of a set, and its scores for ever more mislabelled copies."""

    points: np.ndarray
    truth: np.ndarray
    found: np.ndarray
    wrong_shares: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, model: ClusterModel, labelled: Labelled, rng: Generator) -> "Check":
        table, truth = labelled.table, numbered(labelled.labels)
        wrong = np.linspace(0, agreement.most_mislabelled(truth), SPOILT_COPIES).astype(int)
        points = model.points(table)
        copies = [agreement.mislabelled(truth, count, rng) for count in wrong]
        scores = model.scores(table, copies) if len(points.sample) > 1 else np.zeros(len(wrong))
        return cls(points.all, truth, model.cluster(table), wrong / len(truth), scores)

    def metrics(self) -> dict[str, float]:
        ranked = np.ptp(self.scores) and spearmanr(self.wrong_shares, self.scores).statistic
        return {
            "eval/accuracy": agreement.accuracy(self.truth, self.found),
            "eval/nmi": normalized_mutual_info_score(self.truth, self.found),
            "eval/ari": agreement.adjusted_rand(self.truth, self.found),
            "eval/spearman": float(ranked),
        }


def mean_metrics(checks: Sequence[Check]) -> dict[str, float]:
    each = [check.metrics() for check in checks]
    return {name: fmean(own[name] for own in each) for name in each[0]}


class Learner:
    """Its sets follow from the seed, so a checkpoint leaves them out, and they are built again."""

    def __init__(self, params: C2MParams, files: Sequence[Labelled], seed: int) -> None:
        self.params, self.seed, self.updates = params, seed, 0
        held = round(HELD_OUT_SHARE * len(files)) if len(files) >= HELD_OUT_FROM else 0
        self.trained_on, self.held_out = files[: len(files) - held], files[len(files) - held :]
        with seeded(seed):
            critic = deepcopy(shipped().critic) if params.from_shipped else CRITICS[params.method]()
        self.model = ClusterModel(params, critic, projection.learnt(self.trained_on, params))
        self.optimizer = Adam(critic.parameters())
        self.lessons: list[Any] = []

    def update(self) -> float:
        params, critic = self.params, self.model.critic
        wanted = min(SETS_PER_ITERATION * (self.updates // UPDATES_PER_ITERATION + 1), params.sets)
        while len(self.lessons) < wanted:
            self.lessons.append(self._lesson(self._rng(TRAINING, len(self.lessons))))
        loss = critic.loss(self.lessons, self._rng(UPDATING, self.updates))
        gradients = torch.autograd.grad(loss, self.optimizer.parameters)
        self.optimizer.step(gradients, params.learning_rate(self.updates))
        self.updates += 1
        return loss.item()

    def examine(self, stream: int, count: int) -> list[Check]:
        """The same sets for every seed and configuration. Each held-out file comes whole once."""
        checks = []
        for number in range(count):
            rng = np.random.default_rng([2**31, stream, number])  # No trial has that seed.
            is_whole = stream == EXAMINING and number < len(self.held_out)
            labelled = (
                self.held_out[number]
                if is_whole
                else self._set(self.held_out or self.trained_on, rng)
            )
            checks.append(Check.of(self.model, labelled, rng))
        return checks

    def notes(self) -> list[str]:
        notes = []
        if self.trained_on and not self.held_out:
            notes.append(
                f"With fewer than {HELD_OUT_FROM} files none is held out, so the eval metrics are "
                "of rows that were trained on."
            )
        if self.model.projection is not None:
            notes.append(
                f"It learnt which directions matter. Give it the same {len(self.model.projection)} "
                "columns in the same order, or set params.projection: false."
            )
        return notes

    def state(self) -> State:
        weights = weights_of(self.model.critic)
        return {"updates": self.updates, "weights": weights, "optimizer": self.optimizer.state()}

    def restore(self, state: State) -> None:
        self.updates = state["updates"]
        load_weights(self.model.critic, state["weights"])
        self.optimizer.restore(state["optimizer"])

    def _lesson(self, rng: Generator) -> Any:
        while True:  # A draw from a file of repeated rows may hold too few distinct ones.
            table, labels = self._set(self.trained_on, rng)
            if len((points := self.model.points(table)).sample) > 2:
                truth, counts = (
                    points.labels_of_sample(labels),
                    self.params.counts(len(points.sample)),
                )
                return self.model.critic.lesson(points.sample, truth, counts, rng)

    def _set(self, files: Sequence[Labelled], rng: Generator) -> Labelled:
        return examples.draw(files, rng) if files else getattr(shapes, self.params.generate)(rng)

    def _rng(self, stream: int, number: int) -> Generator:
        return np.random.default_rng([self.seed, stream, number])
