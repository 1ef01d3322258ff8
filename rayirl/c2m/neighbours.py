"""The default critic: it ranks candidate clusterings by features of a nearest-neighbour graph."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.sparse import coo_array, csgraph
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu

from rayirl.c2m.agreement import adjusted_rand, max_mislabelled, mislabel, renumber
from rayirl.c2m.candidates import candidates
from rayirl.c2m.features import Clusters
from rayirl.c2m.graph import Graph

FEATURES, MEMBERS, WIDTH = 23, 5, 32
"""The features per cluster, the networks in the ensemble, and their hidden width."""
SETS_PER_BATCH, LABELLINGS_PER_SET = 12, 24
FEATURE_NOISE, TEMPERATURE = 0.17, 0.05
"""The amplitude of uniform noise on features in training, and the ranking loss's temperature."""
MAX_COMPONENT, MAX_CUT = 0.6, 0.2
"""The fractions of points and of edges that `_merge_slices` goes by."""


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

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([_Linear(FEATURES, WIDTH), _Linear(WIDTH, WIDTH)])
        self.head = nn.ModuleList([_Linear(3 * WIDTH, 2 * WIDTH), _Linear(2 * WIDTH, 1)])

    def forward(self, features: Tensor, counts: Tensor) -> Tensor:
        """Score B labellings with each member of the ensemble: [MEMBERS, B].

        `features` [C, FEATURES] are those of all their clusters, and `counts` [B] says how many
        each has. Clusters are pooled by a size-weighted mean, a plain mean and a mean of squares.
        """
        fractions, hidden = features[:, :1], features.expand(MEMBERS, -1, -1)
        for layer in self.encoder:
            hidden = silu(layer(hidden))
        labelling = torch.repeat_interleave(counts)
        unweighted = hidden / counts[labelling, None]
        terms = torch.cat([hidden * fractions, unweighted, unweighted * hidden], -1)
        pooled = terms.new_zeros(MEMBERS, len(counts), 3 * WIDTH).index_add(1, labelling, terms)
        return self.head[1](silu(self.head[0](pooled)))[..., 0]

    def score(self, points: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
        """Return the predicted ARI of each labelling of the points."""
        return self._score(Graph(points), labellings)

    def search(self, points: np.ndarray, counts: Sequence[int]) -> np.ndarray:
        """Return the best-scoring candidate whose number of clusters is one of `counts`."""
        found = candidates(graph := Graph(points), counts)
        best = found[self._score(graph, found).argmax()]
        return _merge_slices(graph, best) if len(counts) > 1 else best

    @staticmethod
    def example(
        points: np.ndarray, truth: np.ndarray, counts: Sequence[int], rng: Generator
    ) -> Example:
        """Build a training example from the candidates, the truth and corrupted copies of it."""
        found = candidates(graph := Graph(points), counts)
        labellings = [*found, truth, *_corrupted(points, truth, rng)]
        ari = np.array([adjusted_rand(truth, each) for each in labellings], np.float32)
        return Example([Clusters(graph, each).features() for each in labellings], ari, len(found))

    def loss(self, examples: Sequence[Example], rng: Generator) -> Tensor:
        """Return the loss on a random batch of labellings.

        With r the score and q the ARI, it is 10 Var(r - q) + E(r - q)^2 + 0.2 times a listwise
        ranking loss. The variance and the ranking are taken within each set.
        """
        chosen = [examples[index] for index in rng.integers(len(examples), size=SETS_PER_BATCH)]
        batch = [(example, _sample_labellings(example, rng)) for example in chosen]
        features, counts = _stack([each.features[i] for each, indices in batch for i in indices])
        ari = torch.tensor(np.array([each.ari[indices] for each, indices in batch]))
        noise = rng.random((len(features), FEATURES - 1), np.float32) * 2 - 1
        features[:, 1:] += FEATURE_NOISE * torch.tensor(noise)
        scores = self(features, counts).unflatten(1, ari.shape)
        errors, targets = scores - ari, (ari / TEMPERATURE).softmax(1).repeat(MEMBERS, 1)
        ranking = cross_entropy(scores.flatten(0, 1) / TEMPERATURE, targets)
        return 10 * errors.var(-1).mean() + errors.square().mean() + 0.2 * ranking

    @torch.no_grad()
    def _score(self, graph: Graph, labellings: Sequence[np.ndarray]) -> np.ndarray:
        features = [Clusters(graph, labels).features() for labels in labellings]
        return self(*_stack(features)).mean(0).numpy()


class _Linear(nn.Module):
    """A linear layer with separate weights for each member of the ensemble."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(MEMBERS, inputs, outputs) / (3 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


def _stack(features: list[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Turn each labelling's features into the arguments of `NeighbourCritic.forward`."""
    return torch.from_numpy(np.concatenate(features)), torch.tensor(list(map(len, features)))


def _sample_labellings(example: Example, rng: Generator) -> np.ndarray:
    """Return the indices of the labellings of one example that enter a batch.

    A quarter are the truth or corrupted copies. The rest are the best candidate and others,
    weighted towards a high ARI or few clusters, since those are the ones a search must tell apart.
    """
    ari = example.ari[: example.candidates]
    by_count = np.array([1 / len(each) for each in example.features[: example.candidates]])
    by_ari = np.exp((ari - ari.max()) / 0.15).astype(float)
    weights = by_ari / by_ari.sum() + by_count / by_count.sum()
    corrupted = rng.integers(example.candidates, len(example.ari), LABELLINGS_PER_SET // 4)
    rest = rng.choice(len(ari), LABELLINGS_PER_SET - len(corrupted) - 1, p=weights / weights.sum())
    return np.r_[ari.argmax(), rest, corrupted]


def _corrupted(points: np.ndarray, truth: np.ndarray, rng: Generator) -> Iterator[np.ndarray]:
    """Yield the truth with points mislabelled, two clusters merged, or one cut by a hyperplane."""
    for fraction in rng.random(10) ** 1.5:
        yield mislabel(truth, round(fraction * max_mislabelled(truth)), rng)
    for one, other in rng.choice(truth, (4, 2)):
        yield renumber(np.where(truth == one, other, truth))
        projected = points @ rng.normal(size=points.shape[1])
        beyond = projected > rng.choice(projected[truth == one])
        yield renumber(np.where((truth == one) & beyond, -1, truth))


def _merge_slices(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """Merge clusters that are arbitrary slices of an isolated group of points.

    The critic is trained on groups that lie close together. Given distant groups in many
    dimensions, it scores a random slice of one about as highly as the whole group. So, within each
    connected component that holds at most `MAX_COMPONENT` of the points, a cluster is merged into
    its main neighbour if over `MAX_CUT` of its edges leave it.
    """
    targets = graph.nearest[:, : graph.scaled(7)]
    sources = np.indices(targets.shape)[0]
    pairs = (sources.ravel(), targets.ravel())
    edges = coo_array((np.ones(targets.size), pairs), (graph.size, graph.size))
    components = csgraph.connected_components(edges, directed=False)[1]
    isolated = np.bincount(components)[components] <= MAX_COMPONENT * graph.size
    while True:
        cuts = np.zeros((labels.max() + 1,) * 2)
        np.add.at(cuts, (labels[sources[isolated]], labels[targets[isolated]]), 1)
        cuts /= targets.shape[1] * np.bincount(labels)[:, None]
        np.fill_diagonal(cuts, 0)
        worst = cuts.sum(1).argmax()
        if cuts[worst].sum() <= MAX_CUT:
            return labels
        labels = renumber(np.where(labels == worst, cuts[worst].argmax(), labels))
