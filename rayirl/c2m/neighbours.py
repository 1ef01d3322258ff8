"""The default method: features of a neighbour graph, and a critic that ranks candidates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu

from rayirl.c2m.agreement import adjusted_rand, mislabelled, most_mislabelled
from rayirl.c2m.candidates import candidates
from rayirl.c2m.features import Clusters
from rayirl.c2m.graph import Graph
from rayirl.c2m.islands import mended
from rayirl.c2m.points import numbered

FEATURES, MEMBERS, WIDTH = 23, 5, 32
SETS_PER_BATCH, LABELLINGS, FEATURE_NOISE, TEMPERATURE = 12, 24, 0.17, 0.05


class Lesson(NamedTuple):
    """Labellings of one set."""

    clusters: list[np.ndarray]
    quality: np.ndarray
    """Each one's adjusted Rand index to the truth."""
    candidates: int
    """The first so many are what a search would choose among."""


class Neighbours(nn.Module):
    """A score is the mean of five networks' guesses at the adjusted Rand index."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([_Dense(FEATURES, WIDTH), _Dense(WIDTH, WIDTH)])
        self.head = nn.ModuleList([_Dense(3 * WIDTH, 2 * WIDTH), _Dense(2 * WIDTH, 1)])

    def forward(self, clusters: Tensor, counts: Tensor) -> Tensor:
        """[MEMBERS, B], from the features [C, FEATURES] of all clusters, and B counts of them."""
        shares, hidden = clusters[:, :1], clusters.expand(MEMBERS, -1, -1)
        for layer in self.encoder:
            hidden = silu(layer(hidden))
        owner = torch.repeat_interleave(counts)
        evenly = hidden / counts[owner, None]
        terms = torch.cat([hidden * shares, evenly, evenly * hidden], -1)
        pooled = terms.new_zeros(MEMBERS, len(counts), 3 * WIDTH).index_add(1, owner, terms)
        return self.head[1](silu(self.head[0](pooled)))[..., 0]

    def score(self, points: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
        return self._rate(_embedded(Graph(points), labellings))

    def search(self, points: np.ndarray, counts: Sequence[int]) -> np.ndarray:
        found = candidates(graph := Graph(points), counts)
        best = found[self._rate(_embedded(graph, found)).argmax()]
        return mended(graph, best) if len(counts) > 1 else best

    @staticmethod
    def lesson(
        points: np.ndarray, truth: np.ndarray, counts: Sequence[int], rng: Generator
    ) -> Lesson:
        found = candidates(graph := Graph(points), counts)
        labellings = [*found, truth, *_spoilt(points, truth, rng)]
        quality = np.array([adjusted_rand(truth, each) for each in labellings], np.float32)
        return Lesson(_embedded(graph, labellings), quality, len(found))

    def loss(self, lessons: Sequence[Lesson], rng: Generator) -> Tensor:
        """With r the score and q the quality: 10 Var(r - q) + E(r - q)^2 + a ranking loss."""
        chosen = [lessons[index] for index in rng.integers(len(lessons), size=SETS_PER_BATCH)]
        picks = [(lesson, _picks(lesson, rng)) for lesson in chosen]
        clusters = [lesson.clusters[index] for lesson, some in picks for index in some]
        quality = torch.tensor(np.array([lesson.quality[some] for lesson, some in picks]))
        features, counts = _stacked(clusters)
        features[:, 1:] += FEATURE_NOISE * torch.tensor(
            rng.random((len(features), FEATURES - 1), np.float32) * 2 - 1
        )
        scores = self(features, counts).unflatten(1, quality.shape)
        errors, wanted = scores - quality, (quality / TEMPERATURE).softmax(1).repeat(MEMBERS, 1)
        ranking = cross_entropy(scores.flatten(0, 1) / TEMPERATURE, wanted)
        return 10 * errors.var(-1).mean() + errors.square().mean() + 0.2 * ranking

    @torch.no_grad()
    def _rate(self, clusters: list[np.ndarray]) -> np.ndarray:
        return self(*_stacked(clusters)).mean(0).numpy()


class _Dense(nn.Module):
    """A linear layer for each member."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(MEMBERS, inputs, outputs) / (3 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


def _embedded(graph: Graph, labellings: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [Clusters(graph, labels).features() for labels in labellings]


def _stacked(clusters: list[np.ndarray]) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(np.concatenate(clusters)), torch.tensor(list(map(len, clusters)))


def _picks(lesson: Lesson, rng: Generator) -> np.ndarray:
    """Mostly candidates near the best, or with few clusters, since the choice lies among those."""
    own = lesson.quality[: lesson.candidates]
    few = np.array([1 / len(each) for each in lesson.clusters[: lesson.candidates]])
    odds = np.exp((own - own.max()) / 0.15).astype(float)
    odds = odds / odds.sum() + few / few.sum()
    others = rng.integers(lesson.candidates, len(lesson.quality), LABELLINGS // 4)
    rest = rng.choice(len(own), LABELLINGS - len(others) - 1, p=odds / odds.sum())
    return np.r_[own.argmax(), rest, others]


def _spoilt(points: np.ndarray, truth: np.ndarray, rng: Generator) -> Iterator[np.ndarray]:
    """The truth with points mislabelled, two clusters merged, or one cut by a plane."""
    for share in rng.random(10) ** 1.5:
        yield mislabelled(truth, round(share * most_mislabelled(truth)), rng)
    for one, other in rng.choice(truth, (4, 2)):
        yield numbered(np.where(truth == one, other, truth))
        heights = points @ rng.normal(size=points.shape[1])
        beyond = heights > rng.choice(heights[truth == one])
        yield numbered(np.where((truth == one) & beyond, -1, truth))
