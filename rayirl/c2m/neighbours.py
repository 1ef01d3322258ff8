"""The default critic: it ranks candidate clusterings by features of a nearest-neighbour graph."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu

from rayirl.c2m.agreement import adjusted_rand, max_mislabelled, mislabel, renumber
from rayirl.c2m.candidates import Candidates
from rayirl.c2m.graph import Graph
from rayirl.c2m.older_critics import merge_slices
from rayirl.c2m.support import Support
from rayirl.io.storage import Arrays
from rayirl.nn.weights import restored

FEATURES, MEMBERS, WIDTH = 51, 5, 48
"""The features per cluster, the networks in the ensemble, and their hidden width."""
CANDIDATES_PER_SET, SETS_PER_BATCH, LABELLINGS_PER_SET = 40, 16, 8
FEATURE_NOISE, TEMPERATURE = 0.15, 0.05
"""The amplitude of uniform noise on features in training, and the ranking loss's temperature."""
FINALISTS, POSTERIOR_TEMPERATURE = 30, 0.06
"""How many of the best-scoring candidates `consensus` compares, and its softmax's temperature."""
ALIKE = 0.85
"""The ARI from which two labellings are variants of one."""
STRAY_POINTS, STRAY_PENALTY = 5, 0.03
"""A cluster of fewer points is often chance. Unless k is given it costs this much, or 1 / n."""


class Example(NamedTuple):
    """A training example: labellings of one set of points."""

    features: list[np.ndarray]
    """For each labelling, the features [k, FEATURES] of its clusters."""
    ari: np.ndarray
    """Each labelling's adjusted Rand index (ARI) against the truth."""
    candidates: int
    """How many of the first labellings are candidates. The truth and corrupted copies follow."""


class NeighbourCritic(nn.Module):
    """An ensemble of Deep Sets networks over clusters, whose mean predicts a labelling's ARI."""

    def __init__(self, features: int = FEATURES, width: int = WIDTH) -> None:
        """With fewer `features`, as older models have, it reads only the first ones."""
        super().__init__()
        self.features = features
        self.encoder = nn.ModuleList([_Linear(features, width), _Linear(width, width)])
        self.head = nn.ModuleList([_Linear(3 * width, 2 * width), _Linear(2 * width, 1)])

    @classmethod
    def restored(cls, weights: Arrays) -> "NeighbourCritic":
        """Return the critic that has these weights, whatever their size."""
        shape = np.shape(weights.get("encoder.0.weight", ()))
        sizes = shape[1:] if len(shape) == 3 and shape[1] <= FEATURES else ()
        return restored(lambda: cls(*sizes), weights)

    def forward(self, features: Tensor, counts: Tensor, member: int) -> Tensor:
        """Score B labellings with one member of the ensemble: [B].

        `features` [C, FEATURES] are those of all their clusters, and `counts` [B] says how many
        each has. Clusters are pooled by a size-weighted mean, a plain mean and a mean of squares.
        """
        fractions, hidden = features[:, :1], features[:, : self.features]
        for layer in self.encoder:
            hidden = silu(layer(hidden, member))
        labelling = torch.repeat_interleave(counts)
        unweighted = hidden / counts[labelling, None]
        terms = torch.cat([hidden * fractions, unweighted, unweighted * hidden], -1)
        pooled = terms.new_zeros(len(counts), terms.shape[-1]).index_add(0, labelling, terms)
        return self.head[1](silu(self.head[0](pooled, member)), member)[:, 0]

    def score(self, points: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
        """Return the predicted ARI of each labelling of the points."""
        return self.predict(list(map(Support(Candidates(Graph(points))).features, labellings)))

    def search(self, points: np.ndarray, counts: Sequence[int]) -> np.ndarray:
        """Return the best candidate whose number of clusters is one of `counts`."""
        support = Support(candidates := Candidates(Graph(points)))
        found = candidates.distinct(counts)
        scores = self.predict(list(map(support.features, found)))
        if len(counts) == 1:
            return consensus(found, scores)
        strays = np.array([(np.bincount(each) < STRAY_POINTS).sum() for each in found])
        best = consensus(found, scores - max(STRAY_PENALTY, 1 / len(points)) * strays)
        return best if self.features == FEATURES else merge_slices(support.graph, best)

    @staticmethod
    def example(
        points: np.ndarray, truth: np.ndarray, counts: Sequence[int], rng: Generator
    ) -> Example:
        """Build a training example from some candidates, the truth and corrupted copies of it.

        The best candidate is always among them. The others are sampled without replacement.
        """
        support = Support(candidates := Candidates(Graph(points)))
        found = candidates.distinct(counts)
        ari = np.array([adjusted_rand(truth, each) for each in found], np.float32)
        kept = np.argsort(-np.log(_weights(ari, found)) - rng.gumbel(size=len(found)))
        kept = np.union1d(kept[:CANDIDATES_PER_SET], [ari.argmax()])
        others = [truth, *_corrupted(points, truth, rng)]
        features = [support.features(each) for each in (*(found[i] for i in kept), *others)]
        ari = np.r_[ari[kept], [adjusted_rand(truth, each) for each in others]]
        return Example(features, ari.astype(np.float32), len(kept))

    def loss(self, examples: Sequence[Example], rng: Generator) -> Tensor:
        """Return the members' mean loss. Each has its own batch, so that their errors differ."""
        return torch.stack([self._loss(examples, rng, member) for member in range(MEMBERS)]).mean()

    def _loss(self, examples: Sequence[Example], rng: Generator, member: int) -> Tensor:
        """Return one member's loss on a random batch of labellings.

        With r the score and q the ARI, it is 10 Var(r - q) + E(r - q)^2 plus a listwise
        ranking loss. The variance and the ranking are taken within each set.
        """
        chosen = [examples[index] for index in rng.integers(len(examples), size=SETS_PER_BATCH)]
        batch = [(example, _sample_labellings(example, rng)) for example in chosen]
        features, counts = _stack([each.features[i] for each, indices in batch for i in indices])
        ari = torch.tensor(np.array([each.ari[indices] for each, indices in batch]))
        noise = rng.random((len(features), FEATURES - 1), np.float32) * 2 - 1
        features[:, 1:] += FEATURE_NOISE * torch.tensor(noise)
        scores = self(features, counts, member).view_as(ari)
        errors, targets = scores - ari, (ari / TEMPERATURE).softmax(1)
        ranking = cross_entropy(scores / TEMPERATURE, targets)
        return 10 * errors.var(-1).mean() + errors.square().mean() + ranking

    @torch.no_grad()
    def predict(self, features: list[np.ndarray]) -> np.ndarray:
        """Return the ensemble's mean score [B], given each labelling's features."""
        stacked = _stack(features)
        return torch.stack([self(*stacked, member) for member in range(MEMBERS)]).mean(0).numpy()


def consensus(labellings: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Return the best-scoring variant of the labelling that has the highest expected ARI.

    The truth is taken to be one of the finalists, by a softmax of their scores. Where unlike
    labellings score about the same, the highest score is a matter of chance, and this is not.
    """
    best = np.argsort(-scores, kind="stable")[:FINALISTS]
    weights = np.exp((scores[best] - scores.max()) / POSTERIOR_TEMPERATURE)
    agreement = np.eye(len(best))
    for i, j in combinations(range(len(best)), 2):
        agreement[i, j] = agreement[j, i] = adjusted_rand(labellings[best[i]], labellings[best[j]])
    variants = agreement[(agreement @ weights).argmax()] >= ALIKE
    return labellings[best[variants.argmax()]]


class _Linear(nn.Module):
    """A linear layer with separate weights for each member of the ensemble."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(MEMBERS, inputs, outputs) / (3 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, outputs))

    def forward(self, inputs: Tensor, member: int) -> Tensor:
        return torch.addmm(self.bias[member], inputs, self.weight[member])


def _stack(features: list[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Turn each labelling's features into the arguments of `NeighbourCritic.forward`."""
    return torch.from_numpy(np.concatenate(features)), torch.tensor(list(map(len, features)))


def _sample_labellings(example: Example, rng: Generator) -> np.ndarray:
    """Sample an example's best candidate, other candidates, and the truth or a corrupted copy."""
    others = rng.integers(example.candidates, size=LABELLINGS_PER_SET - 2)
    corrupted = rng.integers(example.candidates, len(example.ari))
    return np.array([example.ari[: example.candidates].argmax(), *others, corrupted])


def _weights(ari: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
    """Weight candidates towards a high ARI or few clusters, which a search must tell apart."""
    by_count = np.array([1 / (each.max() + 1) for each in labellings])
    by_ari = np.exp((ari - ari.max()) / 0.15).astype(float)
    return by_ari / by_ari.sum() + by_count / by_count.sum()


def _corrupted(points: np.ndarray, truth: np.ndarray, rng: Generator) -> Iterator[np.ndarray]:
    """Yield the truth with points mislabelled, two clusters merged, or one cut by a hyperplane."""
    for fraction in rng.random(4) ** 1.5:
        yield mislabel(truth, round(fraction * max_mislabelled(truth)), rng)
    for one, other in rng.choice(truth, (2, 2)):
        yield renumber(np.where(truth == one, other, truth))
        projected = points @ rng.normal(size=points.shape[1])
        beyond = projected > rng.choice(projected[truth == one])
        yield renumber(np.where((truth == one) & beyond, -1, truth))
